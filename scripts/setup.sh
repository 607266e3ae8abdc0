# Sourced by the other scripts: makes .venv from the pinned versions, once, and puts it on PATH.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
pins=$(cat requirements.txt pyproject.toml | cksum)
if [ "$(cat .venv/pins 2>/dev/null)" != "$pins $PWD" ]; then
  echo "Installing into .venv" >&2
  "${PYTHON:-$(command -v python3.11 || command -v python3)}" -m venv .venv
  # torch goes first and alone, so that no other package picks its build.
  .venv/bin/pip install --quiet "$(grep '^torch==' requirements.txt)"
  .venv/bin/pip install --quiet --requirement requirements.txt --editable .
  echo "$pins $PWD" >.venv/pins
fi
export PATH="$PWD/.venv/bin:$PATH"
