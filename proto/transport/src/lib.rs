//! Mutual TLS, and the client that finds the leader and retries.
