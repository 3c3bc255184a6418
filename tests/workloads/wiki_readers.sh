#!/bin/sh
# Has the wiki of wiki.sh render its longest page again and again. Run: sh wiki_readers.sh DIRECTORY SECONDS
cd "$1" || exit
echo "daemon off; master_process off; pid pid; events {} http { access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server { listen 127.0.0.1:8080; root /usr/share/dokuwiki; location / {
        include /etc/nginx/fastcgi.conf; fastcgi_buffers 64 16k; fastcgi_pass unix:$1/fpm; } } }" >nginx.conf
until [ -e fpm ]; do sleep 0.2; done
timeout "$2" /usr/sbin/nginx -e /dev/null -p . -c nginx.conf &
until wrk -t1 -c1 -d"$2" 'http://127.0.0.1:8080/doku.php?id=wiki:syntax&purge=true'; do sleep 0.2; done
