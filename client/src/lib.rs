//! All that talks to a collector, a cluster or a Go program from afar. It builds without Linux.

pub mod annotations;
pub mod capture;
pub mod causes;
pub mod cluster;
pub mod connection;
pub mod credentials;
pub mod delivery;
pub mod go;
pub mod import;
pub mod symbols;

/// Tells the user something that is no error.
pub type Note = fn(&str);
