//! The filter that lets a job open only its own NVIDIA GPUs. GPU N of a node is `/dev/nvidiaN`.

use rota_system::process::bpf::Instruction;

const NVIDIA_MAJOR: i32 = 195;
/// From this minor on come the driver's own devices, which every job needs.
const FIRST_CONTROL_MINOR: i32 = 254;
const CHARACTER_DEVICE: i32 = 2;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const MOVE: u8 = 0xb7;
const JUMP_IF_EQUAL: u8 = 0x15;
const JUMP_IF_AT_LEAST: u8 = 0x35;
const JUMP_UNLESS_EQUAL: u8 = 0x55;
const EXIT: u8 = 0x95;

/// The registers for the result, the kernel's `bpf_cgroup_dev_ctx`, and its three fields.
const VERDICT: u8 = 0;
const ACCESS: u8 = 1;
const KIND: u8 = 2;
const MAJOR: u8 = 3;
const MINOR: u8 = 4;

pub fn filter(gpus: &[u32]) -> Vec<Instruction> {
    let mut program = vec![
        Instruction::new(LOAD_WORD, KIND, ACCESS, 0, 0),
        Instruction::new(AND, KIND, 0, 0, 0xffff),
        Instruction::new(LOAD_WORD, MAJOR, ACCESS, 4, 0),
        Instruction::new(LOAD_WORD, MINOR, ACCESS, 8, 0),
    ];
    let mut allowed_if = vec![
        (JUMP_UNLESS_EQUAL, KIND, CHARACTER_DEVICE),
        (JUMP_UNLESS_EQUAL, MAJOR, NVIDIA_MAJOR),
        (JUMP_IF_AT_LEAST, MINOR, FIRST_CONTROL_MINOR),
    ];
    allowed_if.extend(gpus.iter().map(|&gpu| (JUMP_IF_EQUAL, MINOR, gpu as i32)));

    let verdict = |allowed| [Instruction::new(MOVE, VERDICT, 0, 0, allowed), Instruction::new(EXIT, 0, 0, 0, 0)];
    let (deny, allow) = (verdict(0), verdict(1));
    for (position, &(jump, register, value)) in allowed_if.iter().enumerate() {
        let to_allow = allowed_if.len() - position - 1 + deny.len();
        program.push(Instruction::new(jump, register, 0, to_allow as i16, value));
    }
    program.extend(deny);
    program.extend(allow);
    program
}
