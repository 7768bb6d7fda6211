"""Classes, functions and instances that are passed as `task=` and `model=`. The cells run in a real IPython shell."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

import sortsweep
from sortsweep.code import loader
from sortsweep.code.objects import LiveCode
from sortsweep.config import file_refs
from sortsweep.config.identity import training_identity
from sortsweep.config.loading import load_recipe
from sortsweep.config.user_code import user_code_at
from sortsweep.config.yaml_io import recipe_to_yaml
from sortsweep.errors import BadInput
from sortsweep.trainer.build import _build_cached

interactiveshell = pytest.importorskip("IPython.core.interactiveshell")
from traitlets.config import Config  # noqa: E402


class Notebook:
    def __init__(self, shell):
        self.shell = shell

    def run(self, *cells):
        for cell in cells:
            self.shell.run_cell(textwrap.dedent(cell), store_history=True).raise_error()

    def restart(self):
        """Forget the notebook's variables, and all the code that sortsweep has loaded."""
        self.shell.reset()
        loader._unpacked_code.clear()
        _build_cached.cache_clear()

    def value(self, expression):
        return eval(expression, self.shell.user_ns)

    def recipe(self, model="build", task="None", space=None):
        space = space or {}
        code = LiveCode(space, None, task=self.value(task), model=self.value(model))
        recipe, _ = load_recipe(space, code.overrides())
        return file_refs.keep_pickles(recipe, Path(tempfile.mkdtemp(dir=Path.cwd())))

    def identity(self):
        return training_identity(self.recipe())


def built(recipe, section="model"):
    """Return what a section's factory gives when a worker runs it."""
    config = getattr(recipe, section)
    with loader.load_function(user_code_at(config, f"{section}.factory")) as factory:
        return factory(**config.args)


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
    "a closure": ["def make(k):\n  def build(): return k\n  return build\nbuild = make(7)"],
    "a global tokenizer": [
        "import re\nclass Tokenizer:\n  def __init__(self, text):\n    self.pattern = re.compile('[a-z]+')\n"
        "    self.ids = {word: n for n, word in enumerate(text.split())}\n"
        "  def __call__(self, text): return [self.ids[word] for word in self.pattern.findall(text)]",
        "TOKENIZER = Tokenizer('to be or not')\ndef build(): return TOKENIZER('not, to be')",
    ],
    "a private attribute that was set later": [
        "class Task:\n  _gain = 1\n  def gain(self): return self._gain",
        "Task._gain = 10\ndef build(): return Task().gain()",
    ],
    "a function without source": ["exec('f = lambda: 1')\ndef build(): return f()"],
    "a base that was defined again": [
        "class A:\n  x = 1\nclass B(A): pass\ndef build(): return B.x, A.x",
        "class A:\n  x = 2",
    ],
    "a list that contains itself": ["LOOP = []\nLOOP.append(LOOP)\ndef build(): return LOOP[0] is LOOP"],
    "a class that is in its own set": [
        "class C: pass\nC.kinds = {C}\ndef build(): return C in C.kinds",
    ],
    "a cached function that calls itself": [
        "import functools\n@functools.lru_cache(maxsize=9)\ndef f(n): return 1 if n < 2 else f(n - 1) + f(n - 2)",
        "def build(): return f(20), f.cache_info().maxsize",
    ],
}


@pytest.mark.parametrize("cells", CARRIED.values(), ids=CARRIED)
def test_the_pickle_does_without_the_notebook_what_the_live_object_does(notebook, cells):
    notebook.run(*cells)
    recipe = notebook.recipe()
    expected = notebook.value("build()")
    notebook.restart()
    assert built(recipe) == expected


def test_each_training_gets_its_own_copy_of_an_instance(notebook):
    notebook.run("import torch\nnet = torch.nn.Linear(2, 1)")
    recipe = notebook.recipe("net")
    weight = notebook.value("net.weight")
    built(recipe).weight.data.zero_()
    assert weight.all()
    assert torch.equal(built(recipe).weight, weight)


def test_task_and_model_share_their_globals(notebook):
    notebook.run("WORDS = []\ndef task(): return WORDS\ndef build(): return WORDS")
    recipe = notebook.recipe(task="task")
    assert built(recipe, "task") is built(recipe, "model")
    assert built(recipe) is not notebook.value("WORDS")


def test_the_users_own_class_still_sees_its_globals_after_the_pickle_is_loaded(notebook):
    notebook.run("import enum\nK = 1\nclass Kind(enum.Enum):\n  A = 0\n  def get(self): return K")
    notebook.run("class Net:\n  def get(self): return K\ndef build(): return Net(), Kind.A")
    copies = built(notebook.recipe())
    notebook.run("K = 2")
    assert notebook.value("Net().get(), Kind.A.get()") == (2, 2)
    assert [copy.get() for copy in copies] == [1, 1]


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


def test_a_partial_gives_the_arguments_that_the_space_leaves_out(notebook):
    notebook.run("from functools import partial\ndef f(a, b): return a, b\nbuild = partial(f, a=1, b=2)")
    assert notebook.recipe().model.args == {"a": 1, "b": 2}
    assert built(notebook.recipe(space={"model": {"args": {"b": 5}}})) == (1, 5)


def test_an_installed_class_is_named_and_not_pickled(notebook):
    notebook.run("import torch")
    model = notebook.recipe("torch.nn.Linear").model
    assert (model.factory, model.files) == ("torch.nn.modules.linear:Linear", {})


def forget_modules(package):
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("file", "cell"),
    [
        ("beside.py", "from beside import size as build"),
        ("beside.py", "import beside\ndef build(): return beside.size()"),
        ("beside/sizes.py", "from beside.sizes import size\ndef build(): return size()"),
        ("beside/sizes.py", "import beside.sizes\ndef build(): return beside.sizes.size()"),
    ],
)
def test_a_module_beside_the_notebook_travels_and_counts_by_its_code(notebook, monkeypatch, file, cell):
    def recipe_from(folder, source):
        path = Path(folder, file)
        path.parent.mkdir(parents=True)
        path.with_name("__init__.py").touch()
        path.write_text(source)
        monkeypatch.syspath_prepend(Path(folder).resolve())
        notebook.run(cell)
        recipe = notebook.recipe()
        notebook.restart()
        forget_modules("beside")
        shutil.rmtree(folder)
        return recipe

    first = recipe_from("first", "def size(): return 1")
    moved = recipe_from("moved", "# A comment.\ndef size():\n    return 1")
    edited = recipe_from("edited", "def size(): return 22")
    assert (built(first), built(edited)) == (1, 22)
    assert training_identity(moved) == training_identity(first)
    assert training_identity(edited) != training_identity(first)


def test_listed_data_files_travel_and_count(notebook):
    space = {"model": {"files": ["*.txt"]}}
    notebook.run("from pathlib import Path\ndef build(): return Path('words.txt').read_text()")
    Path("words.txt").write_text("a")
    before = training_identity(notebook.recipe(space=space))
    Path("words.txt").write_text("bb")
    recipe = notebook.recipe(space=space)
    assert training_identity(recipe) != before
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    assert built(recipe) == "bb"


def test_what_cannot_be_pickled_is_refused_with_its_cause(notebook):
    notebook.run("import threading\nLOCK = threading.Lock()\ndef build(): return LOCK")
    with pytest.raises(BadInput, match=r"model= cannot be pickled.*lock.*inside your function"):
        notebook.recipe()


def test_a_name_and_a_second_factory_are_refused():
    with pytest.raises(BadInput, match=r"Write a name under model\.factory"):
        sortsweep.check({}, model="nets.py:build")
    with pytest.raises(BadInput, match="both name the model"):
        sortsweep.check({}, {"model.factory": "nets.py:build"}, model=torch.nn.Linear)


def test_check_takes_live_objects_and_leaves_nothing_behind(notebook):
    notebook.run(*CELLS)
    result = sortsweep.check({}, model=notebook.value("build"))
    assert result["config"]["model"]["factory"].endswith(".pkl:model")
    assert not list(Path().iterdir())


# What changes the hash


CHANGES = {
    "a closure's value": ("def make(k): return lambda: k\nbuild = make(VALUE)", "1", "2"),
    "a private attribute": ("class build:\n  _gain = 1\nbuild._gain = VALUE", "1", "10"),
    "an instance's attribute": ("class Net: pass\nbuild = Net()\nbuild.size = VALUE", "1", "2"),
    "a default": ("def build(k=VALUE): return k", "1", "2"),
    "a partial's argument": ("build = functools.partial(lambda k: k, VALUE)", "1", "2"),
    "a cached helper": ("@functools.cache\ndef f(): return VALUE\ndef build(): return f()", "1", "2"),
    "the kind of an argument": ("def build(VALUE): return k", "*k", "**k"),
    "a number's type": ("K = VALUE\ndef build(): return K", "1", "1.0"),
    "a container's type": ("K = VALUE\ndef build(): return K", "(1,)", "[1]"),
    "text or bytes": ("K = VALUE\ndef build(): return K", "'a'", "b'a'"),
    "an array's value": ("X = np.zeros(5000)\nX[2500] = VALUE\ndef build(): return X", "1", "2"),
    "an array's dtype": ("X = np.zeros(3, VALUE)\ndef build(): return X", "'int32'", "'float32'"),
    "a tensor's dtype": ("X = torch.zeros(3, dtype=torch.VALUE)\ndef build(): return X", "int32", "float32"),
    "a tensor's shape": ("X = torch.zeros(VALUE)\ndef build(): return X", "2, 3", "3, 2"),
    "a module's weight": ("build = torch.nn.PReLU(init=0.1)\nbuild.weight.data += VALUE", "1", "2"),
    "a set's member": ("class A: x = VALUE\nKINDS = {A}\ndef build(): return KINDS", "1", "2"),
    "a dataclass's default": ("@dataclasses.dataclass\nclass build:\n  size: int = VALUE", "1", "2"),
}


@pytest.mark.parametrize(("cell", "first", "second"), CHANGES.values(), ids=CHANGES)
def test_the_identity_follows_a_value(notebook, cell, first, second):
    def identity(value):
        notebook.run("import dataclasses, functools, numpy as np, torch", cell.replace("VALUE", value))
        return notebook.identity()

    before = identity(first)
    assert identity(second) != before
    assert identity(first) == before


# What leaves the hash as it is


SCRIPT = """\
import abc, copy, dataclasses, enum, functools, json, sys, typing
import numpy as np, torch
from torch import nn
import helpers
from sortsweep.code.objects import LiveCode

torch.manual_seed(0)
WORDS = {"a", "b", "c", "d", "e"}
TENSOR = torch.randn(3, 4).t()
ARRAY = np.arange(12.0).reshape(3, 4).T
ENCODER = nn.Sequential(nn.Linear(3, 2), nn.LayerNorm(2))

class Kind(enum.Enum):
    A = "a"
    B = "b"
KINDS = frozenset(Kind)

@dataclasses.dataclass
class Settings:
    kind: Kind = Kind.A
    sizes: list[int] = dataclasses.field(default_factory=list)
    activation: typing.Callable = lambda x: x
SETTINGS = Settings()

class Base(abc.ABC):
    @abc.abstractmethod
    def first(self): pass
    @abc.abstractmethod
    def second(self): pass

class Child(Base):
    def first(self): return 1, 2
    def second(self): return 1, 2

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 1)
    def forward(self, x): return self.layer(x)

@functools.cache
def square(n): return n * n

BUILDERS = {
    "sets": lambda: (WORDS, "a" in {"a", "b", "c", "d"}),
    "tensors": lambda: TENSOR + 1,
    "arrays": lambda: ARRAY + 1,
    "modules": lambda: ENCODER(TENSOR),
    "enums": lambda: (Kind("a"), KINDS),
    "dataclasses": lambda: (Settings(), repr(SETTINGS)),
    "abstract classes": lambda: isinstance(Child(), Base),
    "classes": lambda: copy.deepcopy(Net())(TENSOR).sum().backward(),
    "annotations": lambda: Net.__annotations__,
    "caches": lambda: square(3),
    "helpers": lambda: helpers.Vocabulary().size(),
}

def names():
    codes = {name: LiveCode({}, None, model=build) for name, build in BUILDERS.items()}
    return {name: code.overrides()["model.factory"] for name, code in codes.items()}

fresh = names()
for build in [*BUILDERS.values()] * 20:
    build()
print(json.dumps({"fresh": fresh, "used": names()}))
"""
HELPERS = """\
LETTERS = set("abcdef")
class Vocabulary:
    def size(self): return len(LETTERS)
"""


def with_other_layout(source):
    return "# A comment.\n\n" + source.replace("): return", "):  # Why.\n\n            return")


@pytest.fixture(scope="module")
def names_by_process(tmp_path_factory):
    """The names of the script's pickles in two processes, which differ in their hash seeds, folders and layouts."""
    results = []
    for seed, edit in (("1", str), ("2", with_other_layout)):
        script = tmp_path_factory.mktemp("script") / f"my script {seed}.py"
        script.write_text(edit(SCRIPT))
        script.with_name("helpers.py").write_text(edit(HELPERS))
        output = subprocess.check_output([sys.executable, script], env=os.environ | {"PYTHONHASHSEED": seed})
        results.append(json.loads(output))
    return results


def test_the_hash_is_the_same_in_another_process_after_an_edit_of_the_layout(names_by_process):
    first, second = names_by_process
    assert first["fresh"] == second["fresh"]
    assert len(set(first["fresh"].values())) == len(first["fresh"])


def test_the_hash_is_the_same_after_the_code_has_been_used(names_by_process):
    first, _ = names_by_process
    assert first["used"] == first["fresh"]


def test_checking_a_script_imports_neither_torch_nor_ipython(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, sortsweep\n"
        "sortsweep.check({}, model=lambda: 1)\n"
        "print(sorted({'torch', 'IPython'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "[]\n"


# Trained models


TASK_AND_MODEL = """
import torch
from pathlib import Path
class Task:
    _gain = 1
    def draw(self, count, generator, split, size):
        x = torch.randn(count, 2, generator=generator)
        return x, self._gain * size * x
    def loss(self, p, t):
        return (p - t).square()
Task._gain = 10
class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
class LeavesMark:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").resolve(),)
Net.mark = LeavesMark()
"""
RECIPE = {
    "task": {"dials": {"size": {"easy": 1, "target": 2}}},
    "training": {"batch_size": 8},
    "curriculum": {"windows": 2, "total_steps": 4},
    "evaluation": {"validation": 20, "test": 20, "per_pixel": 1},
}


@pytest.fixture
def training(notebook, runs):
    """The result of training a notebook's task and model. The notebook has restarted since."""
    notebook.run(TASK_AND_MODEL)
    result = sortsweep.train(RECIPE, task=notebook.value("Task"), model=notebook.value("Net"), runs=runs)
    notebook.restart()
    return result


def test_a_saved_model_is_unpickled_only_when_allowed(training):
    mark = Path("unpickled")
    mark.unlink()
    for call in (sortsweep.load_model, sortsweep.evaluate):
        with pytest.raises(BadInput, match="--allow-factory"):
            call(training["model"])
    assert not mark.exists()
    assert sortsweep.evaluate(training["model"], allow_factory=True)["test"] == training["test"]
    assert mark.exists()


def test_a_model_loads_after_the_runs_folder_has_moved(notebook, training, runs):
    inputs = np.ones((3, 2))
    expected = sortsweep.load_model(training["model"], allow_factory=True).predict(inputs)
    moved = runs.rename("moved")
    notebook.restart()
    model = sortsweep.load_model(moved / Path(training["model"]).relative_to(runs), allow_factory=True)
    np.testing.assert_array_equal(model.predict(inputs), expected)


def test_a_sweeps_recipe_trains_after_the_runs_folder_has_moved(notebook, training, runs):
    # The recipe and its pickle are laid out as a sweep leaves them.
    notebook.run(TASK_AND_MODEL)
    recipe = file_refs.keep_pickles(notebook.recipe("Net", "Task", RECIPE), runs / "sweeps/mine")
    (runs / "sweeps/mine/best.yaml").write_text(recipe_to_yaml(recipe))
    moved = runs.rename("moved")
    notebook.restart()
    result = sortsweep.train(moved / "sweeps/mine/best.yaml", runs=moved, reuse=False)
    assert result["metrics"] == training["metrics"]


def test_a_pickle_that_was_changed_is_refused(training):
    (pickle,) = Path(training["model"]).parent.glob("*.pkl")
    pickle.write_bytes(pickle.read_bytes() + b" ")
    with pytest.raises(BadInput, match="has changed"):
        sortsweep.load_model(training["model"], allow_factory=True)
