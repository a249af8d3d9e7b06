//! The variables by which each vendor's runtime is told which GPUs to use.

use std::ffi::OsString;

use rota_model::gpu::{GrantedGpu, Vendor};

use super::{Environment, JobContext, Node, list};

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
/// HIP reads it in place of CUDA's. It counts among the GPUs that ROCr has left.
const HIP: &str = "HIP_VISIBLE_DEVICES";

pub const GPU_VARIABLES: [&str; 4] = [variable(Vendor::Nvidia), variable(Vendor::Amd), variable(Vendor::Intel), HIP];

const fn variable(vendor: Vendor) -> &'static str {
    match vendor {
        Vendor::Nvidia => CUDA,
        Vendor::Amd => "ROCR_VISIBLE_DEVICES",
        Vendor::Intel => "ZE_AFFINITY_MASK",
    }
}

/// A variable stays set where it names no GPU. Unset, it would show every one.
pub fn describe(environment: &mut Environment, context: &JobContext) {
    environment.remove(CUDA);
    let Some(node) = context.node.filter(|node| node.has_gpus) else { return };
    let own: Vec<u32> = context.task.map_or_else(|| node.share.gpus.iter().collect(), |task| task.gpus.into());
    if node.gpus.vendors.is_empty() {
        return environment.set(CUDA, as_declared(&node, &own));
    }
    let granted = || own.iter().filter_map(|&index| node.gpus.gpus.iter().find(|gpu| gpu.index == index));
    let of = |vendor| granted().filter(move |gpu| gpu.vendor == vendor);
    let name = |gpu: &GrantedGpu| if node.hides_other_gpus { &gpu.name_in_job } else { &gpu.name_on_node }.clone();
    for &vendor in &node.gpus.vendors {
        environment.set(variable(vendor), list(of(vendor).map(name)).unwrap_or_default());
    }
    if [Vendor::Nvidia, Vendor::Amd].iter().all(|vendor| node.gpus.vendors.contains(vendor)) {
        environment.set(HIP, list(0..of(Vendor::Amd).count()).unwrap_or_default());
    }
}

/// GPU N is taken for NVIDIA's Nth.
fn as_declared(node: &Node, own: &[u32]) -> OsString {
    let visible = |&gpu: &u32| match node.hides_other_gpus {
        true => node.share.gpus.iter().filter(|&other| other < gpu).count() as u32,
        false => gpu,
    };
    list(own.iter().map(visible)).unwrap_or_default()
}
