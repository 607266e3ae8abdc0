from pathlib import Path

RELEASE = Path(__file__).parent / "a5c387c"
