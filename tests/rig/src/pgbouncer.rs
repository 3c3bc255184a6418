//! The distribution's PgBouncer, with its default settings, in front of a [`Postgres`].

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;

use crate::Postgres;
use crate::postgres::{as_owner_of, chown_to_server};
use crate::server::Server;

/// A running pooler, killed when dropped.
#[derive(Debug)]
pub struct PgBouncer(Server);

impl PgBouncer {
    pub fn start(postgres: &Postgres) -> Result<Self> {
        let mut pooler = Self(Server::new("pgbouncer", Signal::KILL)?);
        let address = pooler.address();
        let directory = pooler.0.path();
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = users\n",
            postgres.address().port(),
            address.port()
        );
        fs::write(directory.join("settings"), settings)?;
        fs::write(directory.join("users"), format!("\"pilotlight\" \"{}\"\n", Postgres::PASSWORD))?;
        chown_to_server(directory, &["settings", "users"])?;
        let mut command = as_owner_of(directory, Command::new("/usr/sbin/pgbouncer"));
        pooler.0.run(command.arg("settings"), || TcpStream::connect(address).is_ok())?;
        Ok(pooler)
    }

    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.0.port).into()
    }
}
