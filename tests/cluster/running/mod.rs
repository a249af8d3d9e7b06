//! Jobs and steps on their nodes.
