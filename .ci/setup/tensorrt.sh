#!/usr/bin/env bash
# Installs each TensorRT in a folder of its own under .tools/tensorrt, so that .venv has none.
# A test chooses one by putting its folder on PYTHONPATH.
set -euo pipefail

# Installs a pip requirement, then runs the rest of the arguments as a command on its folder.
install() {
    local folder=.tools/tensorrt/$1 requirement=$2
    shift 2
    [[ $(cat "$folder/installed" 2>/dev/null) == "$requirement" ]] && return
    rm -rf "$folder"
    .venv/bin/python -m pip install --quiet --target "$folder" "$requirement"
    "$@" "$folder"
    echo "$requirement" >"$folder/installed"
}

# Lets the real bindings import as `tensorrt`, on hollow libraries in place of gigabytes that need
# a GPU. Their names, enums and signatures can then be read, but no builder can be made.
add_hollow_libraries() {
    local folder=$1 bindings=$1/tensorrt_bindings library
    nm -Du "$bindings/tensorrt.so" |
        awk '$1 == "U" && $2 !~ /@|^_?Py/ { print "void *" $2 "(void) { return 0; }" }' \
            >"$folder/hollow.c"
    for library in $(readelf -d "$bindings/tensorrt.so" | grep -o 'libnv[^]]*'); do
        gcc -shared -fPIC "$folder/hollow.c" -o "$bindings/$library"
    done
    printf 'from tensorrt_bindings import %s\n' '*' __version__ >"$folder/tensorrt.py"
}

install rtx tensorrt-rtx-cu13==1.7.1.116 true
install 8.6 tensorrt-bindings==8.6.1 add_hollow_libraries
install 10.3 tensorrt-cu12-bindings==10.3.0 add_hollow_libraries
install 11 tensorrt-cu13-bindings==11.4.0.106 add_hollow_libraries
