"""The tests run on the source tree, so only this notices a file that an install would lack."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
KINDS = {".py", ".typed", ".html", ".css", ".js", ".svg", ".toml", ".txt"}


def test_the_wheel_holds_every_file_of_the_package_and_no_other():
    from hatchling.builders.wheel import WheelBuilder

    packed = {Path(file.path) for file in WheelBuilder(str(ROOT)).recurse_included_files()}
    files = (path for path in (ROOT / "src" / "trunkline").rglob("[!.]*") if path.is_file())
    assert packed == {path for path in files if "__pycache__" not in path.parts}
    assert {path.suffix for path in packed} == KINDS
