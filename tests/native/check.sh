#!/bin/sh
# Builds check_kernels.c with the kernels and runs it on PROBLEMS random networks.
#   sh tests/native/check.sh sanitize   every instruction set of this CPU, under AddressSanitizer and UBSan ($CC or cc)
#   sh tests/native/check.sh arm        NEON under qemu-user (Debian: gcc-aarch64-linux-gnu qemu-user)
#   sh tests/native/check.sh x86        the same from an Arm machine (Debian: gcc-x86-64-linux-gnu qemu-user)
set -eu
cd "$(dirname "$0")/../.."
case "${1:-}" in
  sanitize) compiler=${CC:-cc} flags="-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all" emulator= ;;
  arm) compiler=aarch64-linux-gnu-gcc flags="-O3 -static" emulator=qemu-aarch64 ;;
  x86) compiler=x86_64-linux-gnu-gcc flags="-O3 -static" emulator="qemu-x86_64 -cpu ${QEMU_CPU:-max}" ;;
  *) echo "usage: $0 sanitize|arm|x86 [PROBLEMS]" >&2; exit 2 ;;
esac
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
sources=$PWD
cd "$folder"
find "$sources/src" "$sources/tests/native" -name '*.c' -print0 | xargs -0 -n 1 -P 4 \
  $compiler $flags -std=gnu11 -ffp-contract=off -fno-math-errno -fno-trapping-math -Wall -I"$sources/src" -c
$compiler $flags ./*.o -lm -o check
# The kernels allocate nothing, and the leak checker fails in containers that forbid ptrace.
ASAN_OPTIONS=detect_leaks=0 $emulator "$folder/check" "${2:-150}"
