"""The docs' commands and snippets run, each page's in order and in a folder of its own, and what they name exists.

A fence may say more than the language: a file to save the block as, `excerpt` for a block that cannot run by itself, or
`printed` for lines that the page's snippets must have printed, where `...` is any text.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "benchmarks/README.md", *MANUAL]
FOLDERS = [
    *("ir", "formats", "dialects", "runtime", "frontend", "passes", "backends", "compiler", "tracing", "facades"),
    *("serving", "tools", "tests", "benchmarks", "examples", "scripts", "docs", ".ci"),
]
NOT_OURS = ("assets/", "variables/", "my_passes.py")
FENCED = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def script_of(page):
    """One Python program, so that a snippet can use the names of those before it."""
    steps = []
    for language, remark, code in FENCED.findall(page.read_text("utf-8")):
        if "." in remark:
            steps.append(f"__import__('pathlib').Path({remark!r}).write_text({code!r})")
        elif language == "python" and not remark:
            steps.append(code)
        elif language == "sh" and not remark and "-m venv" not in code:  # .ci/run runs those
            steps.append(f"__import__('subprocess').run(['bash', '-eo', 'pipefail', '-c', {code!r}], check=True)")
    return "\n".join(steps)


def runnable_pages():
    for page in PAGES:
        # test_generated_docs.py runs the tutorial, whose commands are meant to fail at times.
        if (script := script_of(page)) and page.name != "writing-a-pass.md":
            yield pytest.param(page, id=page.name, marks=[pytest.mark.oracle] * ("import tensorflow" in script))


@pytest.mark.parametrize("page", list(runnable_pages()))
def test_the_snippets_run(page, tmp_path):
    script = script_of(page)
    if "import tensorflow" in script and not importlib.util.find_spec("tensorflow"):
        pytest.skip("needs TensorFlow")
    if "cc main.c" in script and not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("tests", "pyproject.toml"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "page.py").write_text(script)
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    ran = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    shown = "".join(code for _, remark, code in FENCED.findall(page.read_text("utf-8")) if remark == "printed")
    patterns = {line: ".*".join(map(re.escape, line.strip().split("..."))) for line in shown.splitlines()}
    assert [line for line, pattern in patterns.items() if not re.search(pattern, ran.stdout)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", FENCED.sub("", page.read_text("utf-8"))):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def missing_paths(text):
    """A path from the top must exist. A shorter one in backticks, such as `core.py`, must end the path of something."""
    found = [path for folder in FOLDERS for path in (ROOT / folder, *(ROOT / folder).rglob("*"))]
    known = [f"/{path.relative_to(ROOT).as_posix()}{'/' * path.is_dir()}" for path in found]
    known += [f"/{name}" for _, name, _ in FENCED.findall(text)] + [f"/{name}" for name in NOT_OURS]
    whole = re.findall(rf"(?<![\w./-])((?:{'|'.join(map(re.escape, FOLDERS))})/[\w./-]*\w)", text)
    short = re.findall(r"`([\w.][\w./-]*(?:\.py|\.lark|\.sh|/))`", text)
    missing = {path for path in whole if not (ROOT / path).exists()}
    return sorted(missing | {path for path in short if not any(name.endswith(f"/{path}") for name in known)})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_source_paths_exist(page):
    assert missing_paths(page.read_text("utf-8")) == []


def test_a_stale_path_is_caught():
    text = "`ir/core.py`, `core.py`, `prim/rules/`; `ir/gone`, `gone.py`, `prim/gone/`, python scripts/gone.py"
    assert missing_paths(text) == ["gone.py", "ir/gone", "prim/gone/", "scripts/gone.py"]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in MANUAL if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []
