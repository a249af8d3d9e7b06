//! The PMI server, through which the ranks of an MPI program find each other. Requests in, effects out.
//!
//! Each node keeps all pairs. Those put since the last fence go to `srun`, which hands them to every node.

mod syntax;

use std::collections::BTreeMap;

use bstr::ByteSlice;
use rota_proto::{PmiPair, PmiPairs};

use self::syntax::{Request, Version};

const MAPPING_KEY: &[u8] = b"PMI_process_mapping";
/// The longest value that a task of version 1 takes.
const MAX_VALUE_BYTES: usize = 1024;
/// The most that one node's tasks may put. A fence's pairs must fit one packet.
const MAX_PUT_BYTES: usize = 3 << 20;

/// Tasks go by their number on this node.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Reply(usize, Vec<u8>),
    Fence(PmiPairs),
    Abort(usize, i32),
}

pub struct Pmi {
    name: String,
    size: String,
    clients: Vec<Client>,
    pairs: BTreeMap<Vec<u8>, Vec<u8>>,
    unshared: Vec<PmiPair>,
    /// Some task has sent its `init`.
    is_used: bool,
    put_bytes: usize,
    /// Version 2's pairs that stay on the node.
    node_pairs: BTreeMap<Vec<u8>, Vec<u8>>,
}

#[derive(Default)]
struct Client {
    rank: u32,
    version: Version,
    /// By its `finalize` or its `abort`.
    has_left: bool,
    at_fence: bool,
    awaited_key: Option<Vec<u8>>,
}

impl Pmi {
    /// `layout` has the ranks of each node, and this node is number `node` in it.
    pub fn new(name: String, layout: &[&[u32]], node: usize) -> Self {
        Self {
            name,
            size: layout.iter().map(|ranks| ranks.len()).sum::<usize>().to_string(),
            clients: layout[node].iter().map(|&rank| Client { rank, ..Client::default() }).collect(),
            pairs: mapping(layout).map(|value| (MAPPING_KEY.into(), value.into())).into_iter().collect(),
            unshared: Vec::new(),
            is_used: false,
            put_bytes: 0,
            node_pairs: BTreeMap::new(),
        }
    }

    /// Whether the other ranks count on this one.
    pub fn is_needed(&self, task: usize) -> bool {
        self.is_used && !self.clients[task].has_left
    }

    /// Takes the whole requests out of `incoming`.
    pub fn read(&mut self, task: usize, incoming: &mut Vec<u8>) -> Vec<Effect> {
        let (mut effects, mut taken) = (Vec::new(), 0);
        while let Some(parsed) = self.clients[task].version.parse(&incoming[taken..]).transpose() {
            let Ok((request, length)) = parsed else {
                incoming.clear();
                return vec![Effect::Abort(task, 1)];
            };
            taken += length;
            effects.extend(self.answer(task, &request));
        }
        incoming.drain(..taken);
        effects
    }

    /// Every node has reached the fence.
    pub fn release(&mut self, PmiPairs { pairs }: PmiPairs) -> Vec<Effect> {
        self.pairs.extend(pairs.into_iter().map(|pair| (pair.key, pair.value)));
        let release = |(task, client): (usize, &mut Client)| {
            let command: &[u8] = if client.version == Version::One { b"barrier_out" } else { b"kvs-fence-response" };
            let reply = client.version.write(command, &[("rc", b"0")]);
            std::mem::take(&mut client.at_fence).then_some(Effect::Reply(task, reply))
        };
        self.clients.iter_mut().enumerate().filter_map(release).collect()
    }

    fn answer(&mut self, task: usize, request: &Request) -> Vec<Effect> {
        let (command, key) = (request.get("cmd"), request.get("key"));
        let Client { version, rank, .. } = self.clients[task];
        // Version 1 has a name for each reply. Version 2 derives it from the request's.
        let reply = |name: &str, succeeded: bool, fields: &[(&str, &[u8])]| {
            let name = if version == Version::One { name.into() } else { [command, b"-response"].concat() };
            let code: &[u8] = if succeeded { b"0" } else { b"-1" };
            vec![Effect::Reply(task, version.write(&name, &[&[("rc", code)], fields].concat()))]
        };
        let (name, size) = (self.name.as_bytes(), self.size.as_bytes());
        match command {
            b"init" => {
                let is_two = request.get("pmi_version") == b"2";
                let client = &mut self.clients[task];
                client.version = if is_two { Version::Two } else { Version::One };
                (client.has_left, self.is_used) = (false, true);
                let [major, minor] = if is_two { [b"2", b"0"] } else { [b"1", b"1"] };
                let fields: [(_, &[u8]); _] = [("pmi_version", major), ("pmi_subversion", minor), ("rc", b"0")];
                vec![Effect::Reply(task, Version::One.write(b"response_to_init", &fields))]
            }
            b"fullinit" => {
                let rank = rank.to_string();
                let identity = [("rank", rank.as_bytes()), ("size", size), ("appnum", b"0")];
                let server: [(_, &[u8]); _] =
                    [("pmi-version", b"2"), ("pmi-subversion", b"0"), ("debugged", b"FALSE"), ("pmiverbose", b"FALSE")];
                reply("", true, &[&identity[..], &server].concat())
            }
            b"get_maxes" => {
                reply("maxes", true, &[("kvsname_max", b"256"), ("keylen_max", b"64"), ("vallen_max", b"1024")])
            }
            b"get_appnum" => reply("appnum", true, &[("appnum", b"0")]),
            b"get_universe_size" => reply("universe_size", true, &[("size", size)]),
            b"get_my_kvsname" => reply("my_kvsname", true, &[("kvsname", name)]),
            b"job-getid" => reply("", true, &[("jobid", name)]),
            b"put" | b"kvs-put" | b"info-putnodeattr" => {
                let mut effects = reply("put_result", self.put(request, command == b"info-putnodeattr"), &[]);
                effects.extend(self.answer_waiters());
                effects
            }
            b"get" => match self.pairs.get(key) {
                Some(value) => reply("get_result", true, &[("msg", b"success"), ("value", value)]),
                None => reply("get_result", false, &[("msg", b"no_such_key")]),
            },
            b"info-getjobattr" if key == b"universeSize" => reply("", true, &found(Some(size))),
            b"kvs-get" | b"info-getjobattr" => reply("", true, &found(self.pairs.get(key).map(Vec::as_slice))),
            b"info-getnodeattr" if request.get("wait").eq_ignore_ascii_case(b"true") => {
                self.clients[task].awaited_key = Some(key.into());
                self.answer_waiters()
            }
            b"info-getnodeattr" => reply("", true, &found(self.node_pairs.get(key).map(Vec::as_slice))),
            b"barrier_in" | b"kvs-fence" => {
                let is_new = !std::mem::replace(&mut self.clients[task].at_fence, true);
                let is_last = is_new && self.clients.iter().all(|client| client.at_fence);
                Vec::from_iter(is_last.then(|| Effect::Fence(PmiPairs { pairs: std::mem::take(&mut self.unshared) })))
            }
            b"finalize" => {
                self.clients[task].has_left = true;
                reply("finalize_ack", true, &[])
            }
            b"abort" => {
                self.clients[task].has_left = true;
                vec![Effect::Abort(task, request.get("exitcode").to_str_lossy().parse().unwrap_or(1))]
            }
            // A request to spawn has several lines, of which only the first has a command.
            b"" if request.get("mcmd").is_empty() => Vec::new(),
            b"" => reply("spawn_result", false, &[]),
            b"publish_name" => reply("publish_result", false, &[]),
            b"unpublish_name" => reply("unpublish_result", false, &[]),
            b"lookup_name" => reply("lookup_result", false, &[]),
            _ => reply("error", false, &[]),
        }
    }

    /// False if there is no room.
    fn put(&mut self, request: &Request, stays_here: bool) -> bool {
        let (key, value) = (request.get("key").to_vec(), request.get("value").to_vec());
        self.put_bytes += key.len() + value.len() + size_of::<u64>();
        if self.put_bytes > MAX_PUT_BYTES {
            return false;
        }
        if stays_here {
            self.node_pairs.insert(key, value);
        } else {
            self.pairs.insert(key.clone(), value.clone());
            self.unshared.push(PmiPair { key, value });
        }
        true
    }

    fn answer_waiters(&mut self) -> Vec<Effect> {
        let answer = |(task, client): (usize, &mut Client)| {
            let value = self.node_pairs.get(client.awaited_key.as_ref()?)?;
            client.awaited_key = None;
            let fields = [vec![("rc", &b"0"[..])], found(Some(value))].concat();
            Some(Effect::Reply(task, client.version.write(b"info-getnodeattr-response", &fields)))
        };
        self.clients.iter_mut().enumerate().filter_map(answer).collect()
    }
}

fn found(value: Option<&[u8]>) -> Vec<(&'static str, &[u8])> {
    value.map_or_else(|| vec![("found", &b"FALSE"[..])], |value| vec![("found", b"TRUE"), ("value", value)])
}

/// Which ranks share a node, as blocks of (first node, nodes, ranks on each) that repeat to the last
/// rank. `None` if that is too long, in which case the ranks compare their host names.
fn mapping(layout: &[&[u32]]) -> Option<String> {
    let placed = layout.iter().enumerate().flat_map(|(node, ranks)| ranks.iter().map(move |&rank| (rank, node)));
    let nodes: Vec<_> = placed.collect::<BTreeMap<_, _>>().into_values().collect();
    let repeats = |&period: &usize| nodes[period..].iter().zip(&nodes).all(|(later, earlier)| later == earlier);
    let period = Some(layout.len()).filter(|&length| length > 1 && length < nodes.len()).filter(repeats);
    let mut blocks: Vec<(usize, usize, usize)> = Vec::new();
    for run in nodes[..period.unwrap_or(nodes.len())].chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some((first, count, each)) if *first + *count == run[0] && *each == run.len() => *count += 1,
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    let blocks: String = blocks.iter().map(|(first, count, each)| format!(",({first},{count},{each})")).collect();
    Some(format!("(vector{blocks})")).filter(|text| text.len() < MAX_VALUE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(pmi: &mut Pmi, task: usize, request: &str) -> Vec<Effect> {
        pmi.read(task, &mut request.into())
    }

    fn reply(task: usize, text: &str) -> Effect {
        Effect::Reply(task, text.into())
    }

    #[test]
    fn the_mapping_folds_blocks_and_cycles() {
        assert_eq!(mapping(&[&[0, 1], &[2, 3], &[4]]).unwrap(), "(vector,(0,2,2),(2,1,1))");
        assert_eq!(mapping(&[&[0, 2, 4], &[1, 3]]).unwrap(), "(vector,(0,2,1))");
        assert_eq!(mapping(&[&[0, 1, 2]]).unwrap(), "(vector,(0,1,3))");
    }

    #[test]
    fn pairs_cross_the_fence_once_all_tasks_have_reached_it() {
        let mut pmi = Pmi::new("7.0".into(), &[&[0, 1], &[2]], 0);
        let pairs = |key: &str, value: &str| PmiPairs { pairs: vec![PmiPair { key: key.into(), value: value.into() }] };
        assert_eq!(ask(&mut pmi, 0, "cmd=put key=a value=1 2\ncmd=barrier_in\n"), [reply(0, "cmd=put_result rc=0\n")]);
        assert_eq!(ask(&mut pmi, 1, "cmd=barrier_in\n"), [Effect::Fence(pairs("a", "1 2"))]);
        assert_eq!(pmi.release(pairs("b", "3")), [0, 1].map(|task| reply(task, "cmd=barrier_out rc=0\n")));
        assert_eq!(ask(&mut pmi, 1, "cmd=get key=b\n"), [reply(1, "cmd=get_result rc=0 msg=success value=3\n")]);
        assert_eq!(ask(&mut pmi, 1, "cmd=abort exitcode=7\n"), [Effect::Abort(1, 7)]);
    }

    #[test]
    fn version_two_waits_for_a_pair_of_its_node() {
        let mut pmi = Pmi::new("7.0".into(), &[&[0, 1]], 0);
        let ready = |task| [reply(task, "cmd=response_to_init pmi_version=2 pmi_subversion=0 rc=0\n")];
        (0..2).for_each(|task| assert_eq!(ask(&mut pmi, task, "cmd=init pmi_version=2\n"), ready(task)));
        assert_eq!(ask(&mut pmi, 1, "37    cmd=info-getnodeattr;key=k;wait=TRUE;"), []);
        let effects = ask(&mut pmi, 0, "35    cmd=info-putnodeattr;key=k;value=v;");
        assert_eq!(effects[1], reply(1, "54    cmd=info-getnodeattr-response;rc=0;found=TRUE;value=v;"));
    }
}
