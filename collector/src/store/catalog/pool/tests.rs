//! Reads from real PostgreSQL, through a proxy that silences connections.

use pilotlight_rig::{Postgres, Proxy, wait_until};
use sqlx::AssertSqlSafe;

use super::Connection;
use crate::store::catalog::{Access, Catalog};

async fn number(connection: &mut Connection, sql: &str) -> i64 {
    sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(connection).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn shared_read_leaves_a_silent_connection_and_keeps_its_snapshot() {
    const PID: &str = "SELECT pg_backend_pid()::bigint";
    let postgres = Postgres::start().unwrap();
    let proxy = Proxy::start(postgres.address()).unwrap();
    let url = postgres.url_through(proxy.address()).parse().unwrap();
    let catalog = Catalog::postgres(&url, Access::Migrate).await.unwrap();
    postgres.sql("CREATE TABLE numbers AS SELECT 1::bigint AS n").unwrap();

    let wait_for_end = |pid: i64| {
        let left = format!("SELECT pid FROM pg_stat_activity WHERE pid = {pid}");
        wait_until("the old backend to end", || Ok(postgres.sql(&left)?.is_empty())).unwrap();
    };

    // While idle, and then the monitor as it is first used.
    let idle = number(&mut catalog.readers.acquire().await.unwrap(), PID).await;
    proxy.silence_all();
    proxy.silence_after("pg_terminate_backend");
    catalog.ping().await.unwrap();
    wait_for_end(idle);

    // While beginning, and while a new connection is being set up.
    proxy.silence_after("BEGIN");
    let mut snapshot = catalog.snapshot().await.unwrap();
    proxy.silence_after("SET jit");
    catalog.ping().await.unwrap();
    assert_eq!(proxy.faults(), 3);

    postgres.sql("UPDATE numbers SET n = 2").unwrap();
    let first = number(&mut snapshot, PID).await;
    let slow = number(&mut snapshot, &format!("{PID} FROM pg_sleep(2)")).await;
    assert_eq!(slow, first, "a slow read was taken for a silent one");
    for _ in 0..2 {
        let pid = number(&mut snapshot, PID).await;
        proxy.silence_after("");
        assert_eq!(number(&mut snapshot, "SELECT n FROM numbers").await, 1);
        assert_ne!(number(&mut snapshot, PID).await, pid);
        wait_for_end(pid);
    }
}
