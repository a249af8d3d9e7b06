//! The program `rota-supervisor pmix`. Its stdin is a socket to the runner, and it closes its stdout when it is ready.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};
use prost::Message as _;
use rota_proto::from_pmix::Message;
use rota_proto::{FromPmix, Letter, Parcel, PmixAbort, PmixData, PmixWorld, letter};
use rota_system::process::pmix::{Host, Reply, Server};

use super::letters::{Correspondence, Effect};
use super::variables_of;
use crate::wire::{frame, split_frame};

/// Of a parcel, which must fit one packet.
const PIECE_BYTES: usize = 1 << 20;

struct Relay {
    runner: Mutex<UnixStream>,
    correspondence: Mutex<Correspondence<Reply>>,
}

/// It returns when the runner hangs up.
pub fn serve(dir: &Path) -> Result<()> {
    let mut runner = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let world: PmixWorld = receive(&mut runner).context("the step has ended")?;
    fs::create_dir(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let served = serve_world(&world, runner, dir);
    // Whatever is left goes with the job's own folder.
    let _ = fs::remove_dir_all(dir);
    served
}

fn serve_world(world: &PmixWorld, mut runner: UnixStream, dir: &Path) -> Result<()> {
    let correspondence = Mutex::new(Correspondence::new(world));
    let relay = &*Box::leak(Box::new(Relay { runner: Mutex::new(runner.try_clone()?), correspondence }));
    let server = Server::start(relay, world, dir)?;
    for &rank in &world.nodes[world.own as usize].ranks {
        fs::write(variables_of(dir, rank), server.environment(rank)?)?;
    }
    nix::unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?;

    let mut unread = BTreeMap::<u32, Vec<u8>>::new();
    while let Some(Parcel { nodes, piece }) = receive(&mut runner) {
        let sender = *nodes.first().context("a parcel has no sender")?;
        let text = unread.entry(sender).or_default();
        text.extend(piece);
        // A letter begins with a parcel and ends with one.
        let Some((letter, _)) = split_frame(text) else { continue };
        let letter = Letter::decode(letter)?.message.context("a letter is empty")?;
        unread.remove(&sender);
        let effect = relay.correspondence.lock().unwrap().read(sender, letter);
        match effect {
            Some(Effect::LookUp { rank, node }) => {
                let answer = move |data| relay.send(&[node], letter::Message::Found(PmixData { rank, data }));
                server.request(rank, Box::new(answer));
            }
            Some(effect) => relay.carry_out(effect),
            None => {}
        }
    }
    Ok(())
}

fn receive<M: prost::Message + Default>(socket: &mut UnixStream) -> Option<M> {
    let mut length = [0; _];
    socket.read_exact(&mut length).ok()?;
    let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut bytes).ok()?;
    M::decode(&bytes[..]).ok()
}

impl Relay {
    fn carry_out(&self, effect: Effect<Reply>) {
        match effect {
            Effect::Send(nodes, letter) => self.send(&nodes, letter),
            Effect::Reply(reply, data) => reply(data),
            Effect::LookUp { .. } => unreachable!("only a letter asks for that"),
        }
    }

    fn send(&self, nodes: &[u32], letter: letter::Message) {
        let text = frame(&Letter { message: Some(letter) });
        self.tell(
            text.chunks(PIECE_BYTES).map(|piece| Message::Parcel(Parcel { nodes: nodes.into(), piece: piece.into() })),
        );
    }

    /// No other message comes between these. If the runner is gone, the next read ends the program.
    fn tell(&self, messages: impl IntoIterator<Item = Message>) {
        let mut runner = self.runner.lock().unwrap();
        let _ = messages.into_iter().try_for_each(|it| runner.write_all(&frame(&FromPmix { message: Some(it) })));
    }
}

impl Host for Relay {
    fn connected(&self, rank: u32) {
        self.tell([Message::Connected(rank)]);
    }

    fn finalized(&self, rank: u32) {
        self.tell([Message::Finalized(rank)]);
    }

    fn abort(&self, rank: u32, exit_code: i32) {
        self.tell([Message::Abort(PmixAbort { rank, exit_code })]);
    }

    fn fence(&self, ranks: Vec<u32>, data: &[u8], reply: Reply) {
        let effect = self.correspondence.lock().unwrap().fence(ranks, data.into(), reply);
        self.carry_out(effect);
    }

    fn fetch(&self, rank: u32, reply: Reply) {
        let effect = self.correspondence.lock().unwrap().fetch(rank, reply);
        self.carry_out(effect);
    }
}
