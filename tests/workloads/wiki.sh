#!/bin/sh
# DokuWiki under php-fpm, on the socket DIRECTORY/fpm. Run: sh wiki.sh DATA DIRECTORY [PHP SETTING...]
set -e
data=$1 here=$2
shift 2
# The container's /tmp is in memory, so PHP never waits for a disk.
cp -r "$data" /tmp/data
echo "<?php \$conf['savedir'] = '/tmp/data'; \$conf['useacl'] = 0; \$conf['updatecheck'] = 0;" >"$here/local.php"
printf '%s\n' '[global]' 'error_log = /dev/stderr' '[wiki]' 'user = root' "listen = $here/fpm" \
    'listen.mode = 0666' 'pm = static' 'pm.max_children = 2' "env[WIKI] = $here" >"$here/fpm.conf"
exec /usr/sbin/php-fpm?.* --nodaemonize --allow-to-run-as-root --fpm-config "$here/fpm.conf" \
    -d auto_prepend_file="$(dirname "$0")/wiki.php" -d session.save_path="$here" "$@"
