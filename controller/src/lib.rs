//! The controller daemon: Raft, storage, intake and the API.
