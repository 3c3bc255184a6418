//! The programs, and the load that each is put under. Their scripts begin in an empty directory.

use super::witness::Witness;

pub(super) struct Program {
    pub(super) name: &'static str,
    pub(super) witness: Witness,
    /// It runs in a container.
    pub(super) script: &'static str,
    /// Its `$VARIANT`.
    pub(super) variant: &'static str,
    /// It runs outside, until it is killed.
    pub(super) load: &'static str,
    pub(super) warm_up_seconds: u64,
}

const fn native(name: &'static str, script: &'static str, load: &'static str) -> Program {
    Program { name, witness: Witness::Perf, script, variant: "", load, warm_up_seconds: 4 }
}

const fn python(name: &'static str, script: &'static str, load: &'static str) -> Program {
    Program { witness: Witness::PySpy, warm_up_seconds: 6, ..native(name, script, load) }
}

const fn node(name: &'static str, script: &'static str, load: &'static str) -> Program {
    Program { witness: Witness::CpuProf, warm_up_seconds: 10, ..native(name, script, load) }
}

/// H2 is a database in Java. It speaks PostgreSQL's protocol.
const fn h2(name: &'static str, collector: &'static str) -> Program {
    let script = "exec $JDK/bin/java -Xmx256m $VARIANT -cp /usr/share/java/h2.jar org.h2.tools.Server -pg -ifNotExists -key shop 'mem:shop;DB_CLOSE_DELAY=-1'";
    let load = r#"export PGHOST=127.0.0.1 PGPORT=5435 PGUSER=sa PGPASSWORD=sa PGDATABASE=shop
        until psql -Xqc 'create table t as select "X" id, rand() price, space(40) || "X" name from system_range(1, 200000);
            create unique index on t(id)'; do sleep 0.2; done
        cat >script <<'END'
\set n random(1, 180000)
update t set name = upper(name), price = rand() where id between :n and :n + 50;
select mod(id, 7), sum(price), max(name) from t where id between :n and :n + 20000 group by 1 order by 2;
END
        exec pgbench -n -c 12 -f script -T 600"#;
    Program {
        witness: Witness::AsyncProfiler,
        variant: collector,
        warm_up_seconds: 20,
        ..native(name, script, load)
    }
}

const fn csc(name: &'static str, variant: &'static str) -> Program {
    let script = "exec env $VARIANT DOTNET_PerfMapEnabled=3 DOTNET_PerfMapJitDumpPath=$OUT $DOTNET $COMPILE 600 $CSC $SOURCES/Cases.cs";
    Program {
        witness: Witness::PerfMap,
        variant,
        warm_up_seconds: 30,
        ..native(name, script, NO_LOAD)
    }
}

const NO_LOAD: &str = "true";
const SHOP: &str = "PYTHONPATH=$PYTHONPATH:$SOURCES exec $PYTHON -m gunicorn $VARIANT --bind 127.0.0.1:8080 shop:app";
const SHOPPERS: &str =
    "until wrk -t1 -c8 -d600 http://127.0.0.1:8080/items/100; do sleep 0.2; done";
const REDIS_CLIENTS: &str = "until redis-cli ping; do sleep 0.2; done
    while :; do redis-benchmark -q -n 20000 -r 10000 -P 16 -t set,get,zadd,lpush,hset >/dev/null; done";

pub(super) const PROGRAMS: [Program; 25] = [
    native(
        "nginx with TLS",
        r#"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out certificate 2>/dev/null
        head -c 200000 /dev/urandom >page
        echo "daemon off; master_process off; pid pid; events {} http { access_log off; keepalive_requests 20;
            client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
            server { listen 127.0.0.1:8443 ssl; ssl_certificate certificate; ssl_certificate_key key; root .; } }" >conf
        exec nginx -e stderr -p . -c conf"#,
        "until wrk -t1 -c8 -d600 https://127.0.0.1:8443/page; do sleep 0.2; done",
    ),
    Program {
        warm_up_seconds: 7,
        ..native(
            "PostgreSQL",
            r#"programs=$(ls -d /usr/lib/postgresql/*/bin | tail -n 1); nobody="setpriv --reuid 65534 --regid 65534 --clear-groups"
            $nobody $programs/initdb -D data -U postgres -A trust --no-locale -N >/dev/null
            exec $nobody $programs/postgres -D data -h 127.0.0.1 -k '' -F"#,
            "export PGHOST=127.0.0.1 PGUSER=postgres; until pgbench -iq; do sleep 0.2; done; exec pgbench -c 2 -T 600",
        )
    },
    native("Redis", "exec redis-server --bind 127.0.0.1 --save ''", REDIS_CLIENTS),
    native(
        "SQLite",
        r#"yes "create table t as select value id, hex(randomblob(8)) name from generate_series(1, 50000);
            create index i on t(name); select count(*) from t a join t b using (name); drop table t;" >script &
        sleep 0.05; kill $!; exec sqlite3 <script >/dev/null"#,
        NO_LOAD,
    ),
    native("zstd", "exec zstd -q -b9 -i600 /usr/bin/perf", NO_LOAD),
    native(
        "mini-redis on tokio",
        "exec $BUILT/tokio/bin/mini-redis-server 2>/dev/null >/dev/null",
        "until redis-cli get key; do sleep 0.2; done
        while :; do redis-benchmark -q -n 200000 -r 10000 -t set,get >/dev/null; done",
    ),
    native(
        "bzip2, static musl",
        "exec $BUILT/musl/bzip2 -c $(yes /usr/bin/perf | head -n 500) >/dev/null",
        NO_LOAD,
    ),
    native(
        "Lua, dynamic musl",
        r#"exec $BUILT/musl/lua 'while true do local t = {}
            for i = 1, 1e4 do t[i] = ("%d %f"):format(i * 7919 % 1e4, i):gsub("%d", "%0%0") end
            table.sort(t) end'"#,
        NO_LOAD,
    ),
    Program {
        witness: Witness::Go { port: 2379 },
        ..native(
            "etcd",
            "exec etcd --enable-pprof --data-dir /tmp/data --logger zap --log-level error --auto-compaction-mode revision --auto-compaction-retention 1000",
            r#"echo 'wrk.method = "POST"; wrk.body = [[{"key": "a2V5", "value": "dmFsdWU="}]]' >post
            until wrk -t1 -c16 -d600 -s post http://127.0.0.1:2379/v3/kv/put; do sleep 0.2; done"#,
        )
    },
    Program {
        witness: Witness::Go { port: 2019 },
        ..native(
            "Caddy",
            r#"cp $SOURCES/shop.py page.txt; printf '%s\n' '{' 'admin 127.0.0.1:2019' '}' http://127.0.0.1:8080 'encode gzip' file_server >Caddyfile
            HOME=. exec caddy run"#,
            "until wrk -t1 -c16 -d600 -H 'Accept-Encoding: gzip' http://127.0.0.1:8080/page.txt; do sleep 0.2; done",
        )
    },
    python(
        "scikit-learn and NumPy",
        r#"OMP_NUM_THREADS=1 exec $PYTHON -W ignore -c 'from sklearn import datasets, decomposition, neural_network
x, y = datasets.make_classification(2000, 300)
while True: neural_network.MLPClassifier(max_iter=5).fit(decomposition.PCA(200).fit_transform(x), y)'"#,
        NO_LOAD,
    ),
    python(
        "aiohttp on asyncio",
        r#"exec $PYTHON -c 'from aiohttp import web
async def items(request): return web.json_response([dict(request.headers)] * int(request.match_info["count"]))
app = web.Application(); app.router.add_get("/items/{count}", items); web.run_app(app, host="127.0.0.1")'"#,
        SHOPPERS,
    ),
    python("Flask on gunicorn", SHOP, SHOPPERS),
    Program { variant: "--worker-class=gevent", ..python("Flask on gevent", SHOP, SHOPPERS) },
    h2("H2, Serial", "-XX:+UseSerialGC"),
    h2("H2, Parallel", "-XX:+UseParallelGC"),
    h2("H2, G1", "-XX:+UseG1GC"),
    h2("H2, Shenandoah", "-XX:+UseShenandoahGC"),
    h2("H2, ZGC", "-XX:+UseZGC -XX:+ZGenerational"),
    node(
        "Express, bundled",
        "exec $NODE --cpu-prof --cpu-prof-name=profile -r $SOURCES/exit_when_told.js $BUILT/node/bundle.js",
        SHOPPERS,
    ),
    node(
        "TypeScript's checker",
        "exec $NODE --cpu-prof --cpu-prof-name=profile -r $SOURCES/exit_when_told.js $SOURCES/tsc.js 600 $PROJECT",
        NO_LOAD,
    ),
    Program {
        witness: Witness::Excimer,
        ..native(
            "DokuWiki on php-fpm",
            // Excimer's timer has a thread, which on the same CPU would run only while PHP waits.
            "exec taskset -c 0,1 sh $SOURCES/wiki.sh $WIKI $OUT",
            "sh $SOURCES/wiki_readers.sh $OUT 600",
        )
    },
    Program {
        witness: Witness::RbSpy,
        ..native(
            "Sinatra on Puma",
            "exec puma -e production -b tcp://127.0.0.1:8080 $SOURCES/shop.ru",
            SHOPPERS,
        )
    },
    csc("C# compiler", ""),
    // perf follows frame pointers, so only here does it see every caller.
    csc("C# compiler, all frame pointers", "DOTNET_JitFramed=1 DOTNET_ReadyToRun=0"),
];
