from pathlib import Path

RELEASES = {commit: Path(__file__).parent / commit for commit in ("a5c387c", "73a4df9", "38a7dfb")}
LATEST = "38a7dfb"  # the one whose docs say what a program may rely on
