//! The filter that lets a job open only its own GPUs.

use rota_model::BitSet;
use rota_model::gpu::{DeviceRange, GpuGrant};
use rota_system::process::bpf::Instruction;

const CHARACTER_DEVICE: i32 = 2;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const MOVE: u8 = 0xb7;
const JUMP_IF_ABOVE: u8 = 0x25;
const JUMP_IF_BELOW: u8 = 0xa5;
const JUMP_UNLESS_EQUAL: u8 = 0x55;
const EXIT: u8 = 0x95;

/// The registers for the result, the kernel's `bpf_cgroup_dev_ctx`, and its three fields.
const VERDICT: u8 = 0;
const ACCESS: u8 = 1;
const KIND: u8 = 2;
const MAJOR: u8 = 3;
const MINOR: u8 = 4;

/// NVIDIA's are closed even where none was found, since the driver may make its devices at any time. GPU N of such a
/// node is `/dev/nvidiaN`.
pub fn filter(gpus: &BitSet, grant: &GpuGrant) -> Vec<Instruction> {
    let declared = gpus.iter().map(|gpu| DeviceRange::single(DeviceRange::NVIDIA_GPUS.major, gpu));
    let open = if grant.vendors.is_empty() { declared.collect() } else { grant.open.clone() };
    let closed = grant.closed.iter().chain([&DeviceRange::NVIDIA_GPUS]);

    let mut program = vec![
        Instruction::new(LOAD_WORD, KIND, ACCESS, 0, 0),
        Instruction::new(AND, KIND, 0, 0, 0xffff),
        Instruction::new(LOAD_WORD, MAJOR, ACCESS, 4, 0),
        Instruction::new(LOAD_WORD, MINOR, ACCESS, 8, 0),
    ];
    program.extend(open.iter().flat_map(|range| rule(range, true)));
    program.extend(closed.flat_map(|range| rule(range, false)));
    program.extend(verdict(true));
    program
}

/// For a device that is not in the range, each test jumps past the rule's end.
fn rule(range: &DeviceRange, is_allowed: bool) -> impl Iterator<Item = Instruction> {
    let tests = [
        Instruction::new(JUMP_UNLESS_EQUAL, KIND, 0, 5, CHARACTER_DEVICE),
        Instruction::new(JUMP_UNLESS_EQUAL, MAJOR, 0, 4, range.major as i32),
        Instruction::new(JUMP_IF_BELOW, MINOR, 0, 3, range.first_minor as i32),
        Instruction::new(JUMP_IF_ABOVE, MINOR, 0, 2, range.last_minor as i32),
    ];
    tests.into_iter().chain(verdict(is_allowed))
}

fn verdict(is_allowed: bool) -> [Instruction; 2] {
    [Instruction::new(MOVE, VERDICT, 0, 0, is_allowed.into()), Instruction::new(EXIT, 0, 0, 0, 0)]
}
