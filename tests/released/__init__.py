from pathlib import Path

RELEASES = {commit: Path(__file__).parent / commit for commit in ("a5c387c", "73a4df9")}
