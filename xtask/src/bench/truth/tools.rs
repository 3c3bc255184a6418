//! Installs the programs and their witnesses, and builds those that come as source.

use std::path::PathBuf;

use anyhow::Result;
use pilotlight_rig::workloads::sources;
use pilotlight_rig::{conda, dotnet, java};
use xshell::{Shell, cmd};

use crate::bench::servers;
use crate::install::{self, Need};

const PACKAGES: &[Need] = &[
    ("perf", &["linux-perf", "linux-tools-generic"]),
    ("openssl", &["openssl"]),
    ("redis-server", &["redis-server"]),
    ("sqlite3", &["sqlite3"]),
    ("zstd", &["zstd"]),
    ("etcd", &["etcd-server"]),
    ("caddy", &["caddy"]),
    ("/usr/share/java/h2.jar", &["libh2-java"]),
    install::POSTGRES,
];

/// Each is run once, in a directory of that name.
const RECIPES: [(&str, &str); 4] = [
    (
        "python",
        r#""$PYTHON" -m pip install --quiet --target . py-spy flask gunicorn gevent aiohttp scikit-learn"#,
    ),
    (
        "node",
        r#"npm install --silent --no-audit --no-fund --prefix . express esbuild
        NODE_PATH=node_modules node_modules/.bin/esbuild "$SOURCES/orders.js" --bundle --minify --keep-names \
            --platform=node --log-level=error --outfile=bundle.js"#,
    ),
    ("tokio", "cargo install --quiet --root . --bin mini-redis-server mini-redis@0.4.1"),
    (
        // These crates hold their programs' own C sources.
        "musl",
        r#"cargo init --quiet --vcs none --name sources; cargo add --quiet bzip2-sys@0.1.13 lua-src@547
        cargo vendor --quiet
        # perf unwinds only what has this index.
        cc="musl-gcc -O2 -Wl,--eh-frame-hdr"
        (cd vendor/bzip2-sys/bzip2-1*; $cc -static -w -o ../../../bzip2 \
            blocksort.c huffman.c crctable.c randtable.c compress.c decompress.c bzlib.c bzip2.c)
        lua=$(echo vendor/lua-src/lua-5.4*); loader=$(echo /usr/lib/*-linux-musl/libc.so)
        $cc -Wl,--dynamic-linker=$loader -I$lua -o lua $lua/*.c "$SOURCES/run_lua.c""#,
    ),
];

pub(super) struct Tools {
    /// What the programs' scripts know the tools by.
    pub(super) variables: Vec<(&'static str, PathBuf)>,
    pub(super) mounts: Vec<PathBuf>,
}

/// The part that may need `sudo`.
pub(in crate::bench) fn prepare(sh: &Shell) -> Result<()> {
    install::packages(sh, &[PACKAGES, servers::PACKAGES])?;
    install::tool(sh, &install::GO)?;
    install::tool(sh, &install::NODE)?;
    install::ui_dependencies(sh)
}

impl Tools {
    pub(super) fn install(sh: &Shell) -> Result<Self> {
        let built = sh.create_dir(install::directory("truth")?)?;
        let python = conda::prefix("python=3.12")?;
        let node = conda::prefix("nodejs=24")?;
        let jdk = java::jdk(21)?;
        let profiler = java::async_profiler()?;
        let project = sh.current_dir().join("collector/ui");
        let [wiki, plug_ins] = servers::wiki_files(sh)?;
        let (sdk, compile) = (dotnet::root(dotnet::SDK)?, dotnet::assembly("Compile")?);
        let variables = vec![
            ("BUILT", built.clone()),
            ("SOURCES", sources()),
            ("PYTHON", python.join("bin/python")),
            ("PYTHONPATH", built.join("python")),
            ("NODE", node.join("bin/node")),
            ("PROJECT", project.clone()),
            ("JDK", jdk.clone()),
            ("PROFILER", profiler.clone()),
            ("WIKI", wiki.clone()),
            ("RBSPY", conda::prefix("rbspy")?.join("bin/rbspy")),
            ("DOTNET", sdk.join("dotnet")),
            ("COMPILE", compile.clone()),
            ("CSC", dotnet::compiler()?),
        ];
        for (name, script) in RECIPES.into_iter().filter(|(name, _)| !built.join(name).exists()) {
            eprintln!("xtask: installing the programs of `{name}`");
            // Cargo would take a directory under `target` for a part of this workspace.
            let scratch = sh.create_temp_dir()?;
            let _inside = sh.push_dir(scratch.path());
            cmd!(sh, "sh -ec {script}").envs(variables.clone()).quiet().run()?;
            cmd!(sh, "cp -a . {built}/{name}").quiet().run()?;
        }
        let mut mounts = vec![built, sources(), python, node, project, jdk, wiki, plug_ins, sdk];
        mounts.extend([profiler, compile].map(|file| file.with_file_name("")));
        Ok(Self { variables, mounts })
    }
}
