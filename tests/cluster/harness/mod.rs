//! Starts a throwaway cluster, and runs commands in it.
