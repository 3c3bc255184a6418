//! The pilotlight.v1 protocol.
