//! The collector: stores stacks and answers queries.
