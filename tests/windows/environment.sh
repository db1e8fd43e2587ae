# Sourced from the repository's root. Points Wine at this work tree's own prefix.
installed=$PWD/tests/windows/.installed
windows_path() { printf 'Z:%s' "$1" | tr / '\\'; }
export WINEPREFIX=$installed/prefix WINEDEBUG=-all LC_ALL=C.UTF-8
# With mountmgr.sys, each `stat` would take three times as long.
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe,winebus.sys,wineusb.sys,winehid.sys,mountmgr.sys='
programs=$(windows_path "$installed/programs")
export WINEPATH="$programs;$programs\\Scripts;$programs\\Library\\bin"
unset DISPLAY

# Ends every process of this prefix, and of no other.
stop_wine() { wineserver -k 2>/dev/null || true; timeout 20 wineserver -w || true; }
