//! GPUs as a node finds them, and as it gives them to a job.

use rota_model::gpu::*;

use crate::{convert_enums, convert_optional_structs, convert_structs, generated as wire};

convert_structs! {
    FoundGpu = wire::FoundGpu { kind, model, socket, island }
    GrantedGpu = wire::GrantedGpu { index, vendor, name_on_node, name_in_job }
    DeviceRange = wire::DeviceRange { major, first_minor, last_minor }
}

convert_optional_structs! {
    GpuGrant = wire::GpuGrant { gpus, vendors, open, closed }
}

convert_enums! {
    Vendor = wire::GpuVendor { Nvidia, Amd, Intel }
}
