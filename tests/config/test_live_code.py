"""The text that is made from a notebook's classes and functions. The cells run in a real IPython shell."""

import linecache
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sortsweep
from sortsweep.code.loader import load_function
from sortsweep.config.identity import training_identity
from sortsweep.config.loading import load_recipe
from sortsweep.config.user_code import user_code_at
from sortsweep.errors import BadInput
from sortsweep.utils.folders import RunsFolder

interactiveshell = pytest.importorskip("IPython.core.interactiveshell")
from traitlets.config import Config  # noqa: E402


class Notebook:
    def __init__(self, shell):
        self.shell = shell

    def run(self, *cells):
        for cell in cells:
            self.shell.run_cell(textwrap.dedent(cell), store_history=True).raise_error()

    def restart(self):
        self.shell.reset()

    def value(self, expression):
        return eval(expression, self.shell.user_ns)

    def recipe(self, model="build", task="None", space=None):
        space = space or {}
        changes = with_factories(space, None, RunsFolder.at("runs"), task=self.value(task), model=self.value(model))
        return load_recipe(space, changes)[0]

    def identity(self):
        return training_identity(self.recipe())

    def carried(self, model="build", space=None):
        """What the factory returns when a worker runs it from the recipe."""
        section = self.recipe(model, space=space).model
        with load_function(user_code_at(section, "model.factory")) as factory:
            return factory(**section.args)


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # The shell replaces `__main__`, and may change `sys.path`.
        patch.setitem(sys.modules, "__main__", sys.modules["__main__"])
        patch.setattr(sys, "path", list(sys.path))
        config = Config({"HistoryManager": {"enabled": False}})
        yield interactiveshell.InteractiveShell(config=config, ipython_dir=str(tmp_path_factory.mktemp("ipython")))


@pytest.fixture
def notebook(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shell.reset(new_session=False)
    shell.compile.reset_compiler_flags()
    yield Notebook(shell)
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__file__")):
            del sys.modules[name]


CARRIED = {
    "base classes, helpers and constants": [
        "K = 3\ndef helper(x): return x * K",
        "class Base:\n  def value(self): return helper(2)",
        "class Child(Base):\n  def value(self): return super().value() + 1",
        "def build(): return Child().value()",
    ],
    "a base that names its subclass": [
        "class Base:\n  def other(self): return Child.size",
        "class Child(Base):\n  size = 4",
        "def build(): return Base().other()",
    ],
    "mutual recursion": [
        "def even(n): return n == 0 or odd(n - 1)\ndef odd(n): return n != 0 and even(n - 1)",
        "def build(): return even(7)",
    ],
    "decorators with and without wraps": [
        "import functools, torch\nFACTOR = 5",
        "def times(f):\n  factor = FACTOR\n  return lambda *a: f(*a) * factor",
        "@times\ndef one(): return 1\n@functools.cache\ndef two(): return 2",
        "class C:\n  @times\n  def three(self): return 3\n  @property\n  def four(self): return 4",
        "@torch.no_grad()\ndef build(): return one(), two(), C().three(), C().four, torch.is_grad_enabled()",
    ],
    "a registry": [
        "REGISTRY = {}\ndef register(x):\n  REGISTRY[x.__name__] = x\n  return x",
        "@register\nclass A:\n  size = 1\n@register\ndef b(): return 2",
        "def build(): return A.size, REGISTRY['b'](), sorted(REGISTRY)",
    ],
    "defaults and attributes from a global that changed later": [
        "K = 1\nclass C:\n  size = K\n  def get(self, k=K): return k",
        "def build(k=K, *, j=K + 1): return k, j, C.size, C().get(), K",
        "K = 9",
    ],
    "a default that is an instance": ["from torch import nn\ndef build(act=nn.LeakyReLU(0.3)): return repr(act)"],
    "a class that was assigned to": [
        "class C:\n  size = 1\n  def get(self): return 1\n  def __len__(self): return 1",
        "def better(self): return 2\nC.get = better\nC.size = 5\nC.extra = [6]\nC.__len__ = lambda self: 7",
        "def build(): return C().get(), C.size, C.extra, len(C())",
    ],
    "nested classes and methods as values": [
        "class C:\n  class Inner:\n    size = 2\n  @staticmethod\n  def f(): return 3\n  g = f",
        "PARTS = [C.Inner, C.f]\ndef build(): return PARTS[0] is C.Inner, PARTS[1](), C.g()",
    ],
    "records": [
        "import argparse, collections, dataclasses, enum, typing",
        "class Kind(enum.Enum):\n  A = enum.auto()\n  B = enum.auto()",
        "@dataclasses.dataclass(frozen=True)\nclass Config:\n  kind: Kind\n  width: int = 2\n"
        "  sizes: list[int] = dataclasses.field(default_factory=list)",
        "Pair = collections.namedtuple('Pair', 'a b')\nclass Row(typing.NamedTuple):\n  a: int = 1",
        "ALL = [Config(Kind.B, sizes=[1]), Pair(1, 2), Row(), argparse.Namespace(x=1), collections.Counter('aab')]",
        "def build(): return repr(ALL), repr(Config(Kind.A))",
    ],
    "lambdas on one line": [
        "K = 2\nOPS = {'a': lambda x: x + K, 'b': lambda x: x * 10, 'c': [lambda x, i=i: x - i for i in (1, 2)]}",
        "build = lambda: (OPS['a'](5), OPS['b'](5), [op(5) for op in OPS['c']])",
    ],
    "imports of all kinds": [
        "import xml.dom.minidom, os.path\nimport torch.nn.functional as F\nfrom torch import nn, ones\n"
        "from math import *\nfrom os import environ as env\nfrom typing import Optional\nMaybe = Optional[int]",
        "def build(x: Maybe = None) -> Optional[nn.Module]:\n"
        "  return F.relu(ones(1)).item(), floor(pi), 'PATH' in env, xml.dom.minidom.__name__, os.path.sep",
    ],
    "annotations that are never evaluated": [
        "from __future__ import annotations",
        "def build(x: Unknown = 1): return x",
    ],
    "a global that has a module's name": [
        "import torch as t\ntorch = t.float16\ndef build(): return torch, t.nn.ReLU.__name__"
    ],
    "an indented definition with a long string": ["if True:\n  def build():\n    return '''a\n  b'''"],
    "a definition within a function": ["def main():\n  def inner(): return 4\n  return inner\nbuild = main()"],
    "two names for one list": ["A = B = []\ndef build():\n  A.append(1)\n  return B.pop()"],
    "a partial with an object": [
        "import functools, torch\ndef f(a, dtype): return a, dtype\nbuild = functools.partial(f, 1, dtype=torch.int8)"
    ],
    "large values": [
        "import numpy as np, torch\nTEXT = 'é' * 99999\nX = np.arange(600).reshape(20, 30).T\n"
        "T = torch.arange(999).bfloat16()",
        "def build(): return TEXT, X.tolist(), type(X), T.tolist(), T.dtype",
    ],
    "modules, datasets, generics and abstract classes": [
        "import abc, dataclasses, functools, typing, torch\nfrom torch import nn\nT = typing.TypeVar('T')",
        "class Base(abc.ABC, typing.Generic[T]):\n  @abc.abstractmethod\n  def get(self) -> T: ...",
        "class Rows(torch.utils.data.Dataset, Base[int]):\n  a, b = 1, 2\n  __n = 3\n"
        "  def get(self): return self.__n + self.b\n  @functools.cached_property\n  def size(self): return 4",
        "@dataclasses.dataclass(slots=True)\nclass Config:\n  width: int = 2\nCONFIG = Config(3)",
        "class Net(nn.Module):\n  act = nn.ReLU()\n  def __init__(self, config=CONFIG):\n    super().__init__()\n"
        "    self.layer = nn.Linear(config.width, 1)\n  @classmethod\n"
        "  def make(cls): return repr(cls()), Rows().get()",
        "build = Net.make",
    ],
    "a script under %run": [
        "%%writefile ran.py\nK = 2\nclass Config:\n  size = K\ndef build(): return Config.size * K",
        "%run ran.py",
    ],
    "a cell with magics": ["%colors nocolor\nimport math\ndef build(): return math.sqrt(4)"],
}


@pytest.mark.parametrize("cells", CARRIED.values(), ids=CARRIED)
def test_the_text_does_what_the_live_object_does(notebook, cells):
    notebook.run(*cells)
    assert notebook.carried() == notebook.value("build()")


def test_a_submodule_is_imported(notebook):
    notebook.run("import xml.dom.minidom\ndef build(): return xml.dom.minidom.Node")
    assert "import xml.dom.minidom\n" in notebook.recipe().model.source


CELLS = [
    "import torch\nK = 3\nWORDS = {'a', 'b', 'c'}\nBIG = torch.arange(1000)",
    "class Config:\n  size = 1",
    "def helper(): return K + Config.size",
    "class Net:\n  def size(self): return helper(), WORDS, BIG",
    "def build(): return Net()",
]
EDITS = [
    "K = 4",
    "BIG[500] = 0",
    "WORDS.add('d')",
    "Config.size = 2",
    "class Config:\n  size = 1\n  other = 2",
    "def helper(): return K - Config.size",
    "class Net:\n  def size(self): return BIG, WORDS, helper()",
]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_the_identity_and_undoing_it_brings_it_back(notebook, edit):
    notebook.run(*CELLS)
    before = notebook.identity()
    notebook.run(edit)
    assert notebook.identity() != before
    notebook.run(*CELLS)
    assert notebook.identity() == before


def test_order_comments_and_unrelated_cells_leave_the_identity(notebook):
    notebook.run(*CELLS)
    before = notebook.identity()
    notebook.restart()
    notebook.run("unused = open\ndef other(): pass", *(f"\n# A comment.\n{cell}" for cell in reversed(CELLS)))
    assert notebook.identity() == before


def test_a_definition_in_a_cell_that_failed_is_not_taken(notebook):
    notebook.run(*CELLS)
    before = notebook.identity()
    failing = "1 / 0\nclass Config:\n  width = 7\nclass Net:\n  def size(self): pass"
    assert not notebook.shell.run_cell(failing, store_history=True).success
    assert notebook.identity() == before


REFUSED = {
    "`LOG`, which `build` uses, is an object of type StringIO.*inside the task's `__init__`": [
        "import io\nLOG = io.StringIO()\ndef build(): return LOG"
    ],
    "`DATA`, which `helper` uses, holds an object of type TensorDataset": [
        "import torch\nDATA = [torch.utils.data.TensorDataset()]\ndef helper(): return DATA\ndef build(): helper()"
    ],
    "`build` is a closure over `k`": ["def make(k):\n  def build(): return k\n  return build\nbuild = make(1)"],
    "`f`, which `build` uses, has no source": ["exec('f = lambda: 1')\ndef build(): return f()"],
    "`B`, which `build` uses, refers to an earlier definition of `A`": [
        "class A: pass\nclass B(A): pass\ndef build(): return B",
        "class A:\n  x = 1",
    ],
    "`C`, which `build` uses, has the attribute `rng`, which is an object of type Random": [
        "import random\nclass C:\n  rng = None\nC.rng = random.Random()\ndef build(): return C"
    ],
    "`LOOP`, which `build` uses, contains itself": ["LOOP = []\nLOOP.append(LOOP)\ndef build(): return LOOP"],
    "`build` calls `globals": ["def build(): return globals().get('K')"],
    "`MANY`, which `build` uses, is too large": [
        "import torch\nMANY = [torch.rand(200) for _ in range(30)]\ndef build(): return MANY"
    ],
    "model= needs a class or a function .* an instance of ReLU": ["import torch\nbuild = torch.nn.ReLU()"],
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_carried_is_refused_by_name(notebook, message):
    notebook.run(*REFUSED[message])
    with pytest.raises(BadInput, match=message):
        notebook.recipe()


def test_a_script_that_was_edited_since_it_ran_is_refused(notebook):
    Path("ran.py").write_text("def build(): return 1")
    notebook.run("%run ran.py")
    Path("ran.py").write_text("def build(): return 22")
    linecache.checkcache()
    with pytest.raises(BadInput, match="`build` no longer matches its text"):
        notebook.recipe()


def test_task_and_model_share_one_text(notebook):
    notebook.run("class Task:\n  def draw(self): pass\ndef build(): pass")
    recipe = notebook.recipe(task="Task")
    assert (recipe.task.factory, recipe.model.factory) == ("notebook.py:Task", "notebook.py:build")
    assert recipe.task.source == recipe.model.source


def test_a_partial_gives_the_arguments_that_the_space_leaves_out(notebook):
    notebook.run("from functools import partial\ndef f(a, b): return a, b\nbuild = partial(f, a=1, b=2)")
    assert notebook.recipe().model.args == {"a": 1, "b": 2}
    assert notebook.carried(space={"model": {"args": {"b": 5}}}) == (1, 5)


def test_an_importable_object_is_named(notebook):
    Path("spaces").mkdir()
    Path("spaces/a.yaml").write_text("seed: 1")
    Path("beside.py").write_text("def build(): return 1")
    notebook.run("import torch\nfrom beside import build")
    assert notebook.recipe("torch.nn.Linear").model.factory == "torch.nn:Linear"
    assert notebook.recipe().model.factory == "beside.py:build"
    assert notebook.recipe(space="spaces/a.yaml").model.source == "def build(): return 1"


def test_local_modules_and_data_files_travel_and_count(notebook, monkeypatch):
    Path("src/package").mkdir(parents=True)
    monkeypatch.syspath_prepend("src")
    Path("src/package/__init__.py").write_text("")
    Path("src/package/sizes.py").write_text("def size(): return 1")
    Path("words.txt").write_text("a")
    Path("listed.bin").write_text("b")
    notebook.run(
        "from pathlib import Path\nfrom package.sizes import size\nWORDS = Path('words.txt')",
        "def build(): return size(), WORDS.read_text()",
    )
    files = notebook.recipe(space={"model": {"files": ["*.bin"]}}).model.files
    assert set(files) == {"listed.bin", "package/__init__.py", "package/sizes.py", "words.txt"}
    assert notebook.carried("size") == 1

    identities = {notebook.identity()}
    Path("src/package/sizes.py").write_text("def size(): return 22")
    identities.add(notebook.identity())
    Path("words.txt").write_text("bb")
    identities.add(notebook.identity())
    assert len(identities) == 3
    assert notebook.carried() == (22, "bb")


def test_check_takes_live_objects_and_leaves_nothing_behind(notebook):
    notebook.run(*CELLS)
    result = sortsweep.check({}, model=notebook.value("build"))
    assert result["config"]["model"]["factory"] == "notebook.py:build"
    assert not list(Path().iterdir())


SCRIPT = """\
import sys, sortsweep
WORDS = {"a", "b", "c", "d", "e"}
def build(): return sys.getsizeof(WORDS)
print(sortsweep.check({}, model=build)["config"]["model"])
assert not {"torch", "IPython"} & sys.modules.keys()
"""


def test_a_script_gives_the_same_text_in_every_process(tmp_path):
    script = tmp_path / "my script.py"
    script.write_text(SCRIPT)
    outputs = {
        subprocess.check_output([sys.executable, script], env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in "12"
    }
    assert len(outputs) == 1
    assert "my script.py:build" in outputs.pop()


def rebuilt(value, folder):
    writer = ValueWriter(refer_to_code=lambda value: None, data_folder=lambda: folder)
    expression = writer.express(value)
    namespace = {"__file__": str(folder / "module.py")}
    exec("\n".join(writer.helpers.values()), namespace)
    return eval(expression, namespace)


KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary()
DATA = st.recursive(
    KEYS | st.floats() | st.complex_numbers(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=10,
)


@settings(max_examples=60)
@given(value=DATA)
def test_any_plain_data_is_rebuilt_exactly(tmp_path, value):
    assert repr(rebuilt(value, tmp_path)) == repr(value)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (30, 20)])
def test_arrays_and_tensors_are_rebuilt_exactly(tmp_path, shape):
    numbers = np.random.default_rng(0).normal(size=shape) * 50
    for dtype in ("float16", "float32", ">f8", "int8", "bool", "complex64", "U7", "S3", "datetime64[s]"):
        array = np.asarray(numbers).astype(dtype)
        np.testing.assert_array_equal(rebuilt(array, tmp_path), array, strict=True)
    for dtype in (torch.bfloat16, torch.float32, torch.float64, torch.int64, torch.bool):
        tensor = torch.tensor(numbers).to(dtype).t()
        torch.testing.assert_close(rebuilt(tensor, tmp_path), tensor, rtol=0, atol=0)
