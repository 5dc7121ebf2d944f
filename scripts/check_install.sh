#!/usr/bin/env bash
# Install without extras into a fresh, read-only environment, and do the main job outside the checkout.
# Usage: scripts/check_install.sh PYTHON wheel|git
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=$(command -v "$1")
uv=$(command -v uv || echo "$checkout/.uv/tool/bin/uv")
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch" && rm -rf "$scratch"' EXIT

source=git+file://$checkout
if [[ $2 == wheel ]]; then
    "$uv" build --quiet --wheel --out-dir "$scratch/dist" "$checkout"
    source=$(echo "$scratch"/dist/*.whl)
fi
cd "$scratch"
cp "$checkout"/examples/{umls.tsv,flights.sqlite} .
"$uv" venv --quiet --python "$python" user
"$uv" pip install --quiet --link-mode copy --python user "$source"
mkdir home
chmod -R a-w user home

# With no home to write in either, as in many containers. Root must give up its right to write anywhere.
as_user=(env -u XDG_CACHE_HOME "HOME=$scratch/home")
if ((EUID == 0)); then as_user+=(setpriv --bounding-set -dac_override --inh-caps -dac_override); fi
latentdb() { "${as_user[@]}" user/bin/latentdb "$@"; }

if "${as_user[@]}" touch user/written 2>/dev/null; then
    echo "The environment is not read-only." >&2
    exit 1
fi
latentdb fit umls.tsv
latentdb suggest umls.ldb --top 5 | tee suggestions.tsv
[[ $(head -n 1 suggestions.tsv) == $'subject\trelation\tobject\tprobability'* ]]
(($(wc -l <suggestions.tsv) == 6))
latentdb inspect flights.sqlite
(latentdb fit umls.tsv --cluster local 2>&1 || true) | grep 'pip install "\.\[cluster\]"'
