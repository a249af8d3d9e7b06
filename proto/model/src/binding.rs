//! What each task of a step is tied to: CPUs, the memory of NUMA nodes, and GPUs.

/// The node's tasks take the items of a list in turn.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    pub cpus: CpuRule,
    /// The kernel's numbers of CPUs or of NUMA nodes, for the rules that have lists.
    pub cpu_lists: Vec<List>,
    pub socket_order: SocketOrder,
    /// At most. 0 is no limit.
    pub tasks_per_socket: u32,
    pub memory: MemoryRule,
    pub memory_lists: Vec<List>,
    /// Other NUMA nodes serve once these are full.
    pub memory_is_preferred: bool,
    pub gpus: GpuRule,
    pub gpu_count: u32,
    /// Positions among the step's GPUs on the node.
    pub gpu_lists: Vec<List>,
    /// Each task says on stderr what it is tied to.
    pub is_verbose: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct List {
    pub numbers: Vec<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CpuRule {
    /// Tasks get their own CPUs if they fill the step's exactly, and else share them all.
    #[default]
    Auto,
    /// Every task may use all of the job's CPUs on its node.
    None,
    /// Each task gets its own CPUs, or all that the step has of their cores, sockets or NUMA nodes.
    Threads,
    Cores,
    Sockets,
    NumaNodes,
    CpuLists,
    NumaLists,
}

/// How a node's tasks are dealt out to its sockets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SocketOrder {
    /// Each goes to the next socket.
    #[default]
    Cyclic,
    /// They fill one socket after another.
    Block,
    /// Each of a task's cores comes from the next socket.
    Interleaved,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemoryRule {
    #[default]
    None,
    /// The NUMA nodes of the task's CPUs.
    Local,
    Lists,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GpuRule {
    /// As the options that ask for GPUs imply.
    #[default]
    Unstated,
    /// Every task sees all of the step's.
    None,
    /// Those of the task's sockets.
    Closest,
    /// Each task has `gpu_count` of its own.
    PerTask,
    /// Each task sees one, which `gpu_count` tasks share.
    Single,
    Lists,
}
