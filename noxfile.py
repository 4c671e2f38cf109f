"""`uv run nox -s SESSION`: tests, lint, typecheck, build, bench and gpu."""

import shutil
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.sessions = ["tests", "lint", "typecheck", "build"]
nox.options.error_on_missing_interpreters = False

ROOT = Path(__file__).parent
FOLDERS = {path.name: path for path in sorted(ROOT.glob("packages/*/"))}
FOLDERS["wsi-cli"] = ROOT / "tools" / "wsi-cli"
CONSTRAINTS = f"--constraint={ROOT / 'constraints.txt'}"
# uv would otherwise reuse a wheel that it built before the source changed.
FRESH = [f"--reinstall-package={name}" for name in FOLDERS]
# Each command would otherwise compile torch anew, where the machine forbids bytecode.
KEEP_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}

# (Python, what to install, what to test). Each Python has its own release of DGL.
SUITES = [
    *(
        (None, name, f"packages/{name}/tests")
        for name in FOLDERS
        if name not in ("wsi-graphs", "wsi-cli")
    ),
    (None, "wsi-core[torch]", "packages/wsi-core/tests/test_models.py"),
    (None, "wsi-core[lazyslide]", "packages/wsi-core/tests/test_formats.py"),
    (None, "wsi-tiling[encoders]", "packages/wsi-tiling/tests/test_encoders.py"),
    ("3.11", "wsi-graphs", "packages/wsi-graphs/tests"),
    ("3.12", "wsi-graphs", "packages/wsi-graphs/tests"),
    (None, "wsi-cli[cluster]", "tools/wsi-cli/tests tests"),
]
# Independent implementations that a suite checks its numbers against, or writes its inputs with.
REFERENCES = {
    "gcunet": ("scikit-learn",),
    "wsi-cohort": ("openpyxl", "scikit-survival", "statsmodels"),
    "wsi-cli[cluster]": ("openpyxl",),
}


def install(session: nox.Session, package: str, *tools: str) -> None:
    """Install as pip would: copies of the package and of the siblings that it declares."""
    name, bracket, extra = package.partition("[")
    session.install("--no-sources", *FRESH, CONSTRAINTS, f"{FOLDERS[name]}{bracket}{extra}", *tools)


@nox.session
@nox.parametrize(
    ("python", "package", "paths"),
    [nox.param(*suite, id="-".join(filter(None, suite[1::-1]))) for suite in SUITES],
)
def tests(session: nox.Session, package: str, paths: str) -> None:
    """Each package alone with what it declares, and last the commands end to end."""
    install(session, package, "pytest", "hypothesis", *REFERENCES.get(package, ()))
    session.run("pytest", "-q", *paths.split(), *session.posargs, env=KEEP_BYTECODE)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code, and the direction of imports."""
    install(session, "wsi-cli", "ruff", "import-linter")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")


@nox.session
def typecheck(session: nox.Session) -> None:
    """mypy on the source."""
    install(session, "wsi-cli[cluster]", "mypy", "nox")
    session.run("mypy")


@nox.session
def build(session: nox.Session) -> None:
    """Build wheels into dist/, then run the command line elsewhere, from them and from git."""
    shutil.rmtree(ROOT / "dist", ignore_errors=True)
    session.run("uv", "build", "--all-packages", "--wheel", "--quiet", env={"WSI_RELEASE": "1"})
    from_git = f"git+{ROOT.as_uri()}#subdirectory=tools/wsi-cli"
    with tempfile.TemporaryDirectory() as elsewhere, session.chdir(elsewhere):
        for requirements in (sorted(map(str, ROOT.glob("dist/*.whl"))), [from_git]):
            session.install("--no-sources", *FRESH, CONSTRAINTS, *requirements)
            session.run("python", str(ROOT / "tools/packaging/check_install.py"), env=KEEP_BYTECODE)
        # pip has its own resolver; a package with no torch shows quickly that it finds siblings.
        session.install("pip")
        session.run("pip", "install", "-q", "--target=alone", str(FOLDERS["graph-metrics"]))


@nox.session
def bench(session: nox.Session) -> None:
    """Benchmarks beside plain baselines. Name some after `--`; see docs/benchmarks.md."""
    install(session, "wsi-cli")
    if any(name.startswith("reading") for name in session.posargs):
        # Left free, the resolver lowers torch to suit cuCIM's newest CUDA libraries.
        pins = (ROOT / "constraints.txt").read_text().splitlines()
        torch = [pin for pin in pins if pin.startswith(("torch==", "torchvision=="))]
        session.install(*torch, "lazyslide", "cucim-cu13; sys_platform == 'linux'")
    session.run("python", "tools/bench/run.py", *session.posargs, env=KEEP_BYTECODE)


@nox.session
def gpu(session: nox.Session) -> None:
    """The tests that need a CUDA device, which skip without one, then the benchmarks on it."""
    install(
        session,
        "wsi-cli[cluster]",
        "pytest",
        "hypothesis",
        *REFERENCES["gcunet"],
        *REFERENCES["wsi-cohort"],
    )
    session.run("pytest", "-q", "-m", "gpu", env=KEEP_BYTECODE)
    session.run("python", "tools/bench/run.py", "--gpu", env=KEEP_BYTECODE)
