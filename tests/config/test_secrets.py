"""A recipe that holds a secret is refused before anything is written, and the message does not show the secret."""

import pytest

import sortsweep
from sortsweep.errors import BadInput

SECRET = "made-up-0123456789"
SPACE = {
    "task": {"factory": "own.py:Task", "dials": {"size": {"easy": 1, "target": 4}}},
    "model": {"factory": "own.py:build"},
    "curriculum": {"windows": 2, "total_steps": 8},
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text("import helper")
    (tmp_path / "helper.py").write_text("")


def assert_refused(folder, cause, overrides=None, **objects):
    for command in (sortsweep.check, sortsweep.train, sortsweep.tune):
        with pytest.raises(BadInput, match=f"{cause}.*read it from the environment") as caught:
            command(SPACE, overrides, **objects)
        assert SECRET not in str(caught.value)
    assert not (folder / "runs").exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("task.args.api_key", SECRET),
        ("task.args.client.accessToken", SECRET),
        ("model.args.hf_token", SECRET),
        ("task.args.database", f"postgresql://me:{SECRET}@localhost/data"),
    ],
)
def test_a_key_that_is_named_like_a_secret(tmp_path, key, value):
    assert_refused(tmp_path, f"{key}: looks like a secret", {key: value})


@pytest.mark.parametrize("file", ["own.py", "helper.py"])
@pytest.mark.parametrize(
    "code",
    [
        "API_KEY = {!r}",
        "load('data', token={!r})",
        "os.environ['HF_TOKEN'] = {!r}",
        "settings = {{'password': {!r}}}",
        "def load(name, api_key={!r}): ...",
        "def load(*, name, api_key={!r}): ...",
    ],
)
def test_code_that_spells_out_a_secret(tmp_path, file, code):
    (tmp_path / file).write_text(code.format(SECRET))
    assert_refused(tmp_path, "a value that looks like a secret")


def test_the_value_of_a_secret_variable_under_any_name(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    cause = "the value of the environment variable SHOP_TOKEN"
    assert_refused(tmp_path, cause, {"task.args.header": f"Bearer {SECRET}"})
    assert_refused(tmp_path, cause, model=lambda header=SECRET: None)
    (tmp_path / "helper.py").write_text(f"# {SECRET}")
    assert_refused(tmp_path, cause)


def test_ordinary_names_and_the_remedy_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    (tmp_path / "own.py").write_text("import os\ntoken = os.environ['SHOP_TOKEN']\npad_token = 'end_of_text'")
    arguments = {"pad_token": "end_of_text", "max_tokens": 5, "sort_key": "difficulty", "token": None}
    assert sortsweep.check(SPACE, {"task.args": arguments})["config"]["task"]["args"] == arguments
