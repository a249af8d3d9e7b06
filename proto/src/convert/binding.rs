//! What the tasks of a step are tied to.

use rota_model::binding::*;

use crate::{convert_enums, convert_structs, generated as wire};

convert_structs! {
    Binding = wire::TaskBinding {
        cpus, cpu_lists, socket_order, tasks_per_socket, memory, memory_lists, memory_is_preferred, gpus, gpu_count,
        gpu_lists, is_verbose,
    }
    List = wire::CpuList { numbers: cpus }
}

convert_enums! {
    CpuRule = wire::CpuRule { Auto, None, Threads, Cores, Sockets, NumaNodes, CpuLists, NumaLists }
    SocketOrder = wire::SocketOrder { Cyclic, Block, Interleaved }
    MemoryRule = wire::MemoryRule { None, Local, Lists }
    GpuRule = wire::GpuRule { Unstated, None, Closest, PerTask, Single, Lists }
}
