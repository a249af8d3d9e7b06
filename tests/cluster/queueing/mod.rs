//! When and where jobs start.
