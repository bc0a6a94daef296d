# Sourced. Makes a virtual environment with the given extras, and puts it first on PATH.
# usage: prepare FOLDER EXTRAS [MORE PIP ARGUMENTS...]
prepare() {
  local folder=$1 extras=$2 wanted
  shift 2
  wanted="$(cksum < pyproject.toml) $PWD $extras $*"
  [ -x "$folder/bin/python" ] || "${PYTHON:-python3}" -m venv "$folder"
  PATH="$(cd "$folder" && pwd)/bin:$PATH"
  if [ "$(cat "$folder/installed" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing cuexplain${extras:+[$extras]} into $folder"
    python -m pip install --quiet --no-compile --editable ".${extras:+[$extras]}" "$@"
    echo "$wanted" > "$folder/installed"
  fi
}
