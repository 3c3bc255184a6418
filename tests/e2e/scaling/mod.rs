//! Many collectors on real PostgreSQL and S3, and many agents on one collector.

mod crashes;
mod network;
mod overload;
mod senders;
mod soak;

use std::fs;
use std::process::Command;

use pilotlight_rig::{Collector, Postgres, S3, output_of};
use serde_json::json;

use crate::access::request;
use crate::access::secrets::{Secrets, token};
use crate::batches::{BINARY, PERIOD, block, store};

/// Each wrong setting stops the start with its remedy, and with no secret even in the fullest log.
/// With the right ones, a browser that has logged in at one collector is known to another.
#[test]
fn collectors_share_a_store_and_sessions() {
    let (postgres, s3) = (Postgres::start().unwrap(), S3::start().unwrap());
    let failure = |flags: &[&str], setting: Option<(&str, &str)>| {
        let mut environment = s3.environment();
        environment.extend(setting.map(|(name, value)| (name.into(), value.into())));
        let flags = [flags, &["--log-level", "trace"]].concat();
        let log = Collector::start_in(BINARY, &flags, environment).unwrap_err().to_string();
        assert!(!log.contains(Postgres::PASSWORD) && !log.contains(S3::SECRET_KEY), "{log}");
        log.lines().last().unwrap().to_owned()
    };
    let (catalog, bucket, absent) = (postgres.url(), s3.url(), postgres.url_of("absent"));
    let both = ["--catalog", &catalog, "--object-store", &bucket];
    for (line, part) in [
        (failure(&both[..2], None), "needs --object-store"),
        (failure(&["--catalog", &absent, "--object-store", &bucket], None), "does not exist"),
        (failure(&["--catalog", &catalog, "--object-store", "s3://absent"], None), "NoSuchBucket"),
        (failure(&both, Some(("AWS_ACCESS_KEY_ID", "wrong"))), "InvalidAccessKeyId"),
    ] {
        assert!(line.contains("error: ") && line.contains(part), "{line}");
    }

    let secrets = Secrets::for_each_role();
    let flags = ["--token-dir", &secrets.path("")];
    let [a, b] = [(); 2].map(|()| Collector::start_shared(BINARY, &postgres, &s3, &flags).unwrap());
    let at = |method, collector: &Collector, path| {
        request(method, &format!("{}/api/v1/{path}", collector.url())).header("host", "localhost")
    };
    let login = at("POST", &a, "session").json(&json!({"token": token("read")})).send().unwrap();
    let cookie = login.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    assert_eq!(at("GET", &b, "targets").header("cookie", cookie).send().unwrap().status(), 200);
    assert_eq!(at("GET", &b, "targets").send().unwrap().status(), 401);
    assert!(!a.data_dir().exists());
    assert!(failure(&both[2..], None).contains("profiles of another catalog"));
}

/// The manual's steps: a dump of the catalog and a copy of the objects are a whole store.
#[test]
fn backup_is_restored() {
    let (postgres, directory) = (Postgres::start().unwrap(), tempfile::tempdir().unwrap());
    let start = |database, objects| {
        let objects = format!("file://{}/{objects}", directory.path().display());
        let flags = ["--catalog", &postgres.url_of(database), "--object-store", &objects];
        Collector::start_with(BINARY, &flags)
    };
    let run = |mut command: Command, arguments: &[&str]| {
        output_of(command.args(arguments).current_dir(&directory)).unwrap();
    };
    let collector = start("postgres", "live").unwrap();
    store(&collector, &block(&[], &[("main;kept", 3)]));
    run(Postgres::program("pg_dump"), &["--format=custom", "--file=dump", &postgres.url()]);
    store(&collector, &block(&[], &[("main;later", 5)]));
    run(Command::new("cp"), &["-a", "live", "copy"]);
    drop(collector);
    fs::remove_dir_all(directory.path().join("live")).unwrap();

    postgres.sql("CREATE DATABASE restored").unwrap();
    let database = format!("--dbname={}", postgres.url_of("restored"));
    run(Postgres::program("pg_restore"), &["--no-owner", &database, "dump"]);
    assert!(start("restored", "live").unwrap_err().to_string().contains("profiles are not in"));
    assert_eq!(start("restored", "copy").unwrap().total("cpu").unwrap(), 3 * PERIOD);
}
