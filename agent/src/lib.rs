//! The agent daemon: the local socket, and the supervisors that run jobs.
