# Sourced from the repository's root. Puts the programs that tests/interop/install unpacks on PATH.
own_nginx=$PWD/tests/interop/.nginx
own_promtool=$PWD/tests/interop/.promtool
PATH=$PATH:/usr/sbin:$own_nginx/bin:$own_nginx/sbin:$own_promtool/usr/bin
