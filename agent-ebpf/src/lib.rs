//! The kernel programs, and the types and unwinder that they share with the agent.
