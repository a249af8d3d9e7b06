//! Replication, failover and identity.
