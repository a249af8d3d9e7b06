//! How the tasks of a step find each other.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mpi {
    /// For a step, what the site says. For a site, both protocols for each step of several tasks without a terminal.
    #[default]
    Auto,
    None,
    /// Versions 1 and 2, as MPICH and its relatives speak them.
    Pmi,
    /// As Open MPI speaks it.
    Pmix,
}
