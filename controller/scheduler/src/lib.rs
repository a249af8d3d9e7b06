//! The scheduling policy: a view of the state and a time in, a plan out.
