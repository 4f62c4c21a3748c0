#!/bin/sh
# check.sh BUILD: installs the library that was built in BUILD, then builds and runs a C example
# against it, shared and static, through find_package() and through pkg-config.
set -eux
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The move shows that no installed file names its prefix.
cmake --install "$1" --prefix "$scratch/first"
cd "$scratch"
mv first prefix
libraries=$(dirname "$(find "$scratch/prefix" -name libtensmith.so)")

# The shared library has a soname, and exports exactly what the header declares.
readelf --dynamic "$libraries/libtensmith.so" | grep 'SONAME.*libtensmith\.so\.[0-9]'
nm --dynamic --defined-only "$libraries/libtensmith.so" | awk '{ print $3 }' | sort >exported
sed -n 's/^TSM_API [^(]*\(tsm_[a-z0-9_]*\)(.*/\1/p' prefix/include/tensmith.h | sort >declared
diff declared exported

# Unoptimised code is larger, so only the usual build has a limit.
if grep -q '^CMAKE_BUILD_TYPE:STRING=Release$' "$1/CMakeCache.txt"; then
    strip -o stripped.so "$libraries/libtensmith.so"
    test "$(wc -c <stripped.so)" -le 3000000
fi

# The static library cannot hide its other names, so they keep to the prefix.
nm --extern-only --defined-only "$libraries/libtensmith.a" |
    awk 'NF == 3 && $3 !~ /^tsm_/ { print; stray = 1 } END { exit stray }'

cmake -S "$here" -B consumer -DCMAKE_PREFIX_PATH="$scratch/prefix"
cmake --build consumer
consumer/with_shared
consumer/with_static

export PKG_CONFIG_PATH="$libraries/pkgconfig"
example=$here/../../examples/build_model.c
${CC:-cc} "$example" $(pkg-config --cflags --libs tensmith) -o with_shared
LD_LIBRARY_PATH=$libraries ./with_shared
rm "$libraries"/libtensmith.so*
${CC:-cc} "$example" $(pkg-config --static --cflags --libs tensmith) -o with_static
./with_static
