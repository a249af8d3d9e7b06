//! Tells users of their jobs through the site's mail program. No shell sees their text.

use std::process::Stdio;
use std::time::Duration;

use futures::StreamExt;
use rota_model::text::printable;
use rota_model::{Job, JobState, Outcome, Seconds};
use rota_state::{Notice, Occasion, State};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

const WAITING_MESSAGES: usize = 10_000;
const DELIVERIES_AT_ONCE: usize = 4;
const DELIVERY_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq)]
struct Message {
    program: String,
    subject: String,
    address: String,
    body: String,
}

pub struct Mailer(mpsc::Sender<Message>);

impl Mailer {
    /// Also gives the work of delivering.
    pub fn new() -> (Self, impl Future<Output = ()>) {
        let (messages, queue) = mpsc::channel(WAITING_MESSAGES);
        let deliver = async |message: Message| {
            let delivered = tokio::time::timeout(DELIVERY_PATIENCE, message.deliver()).await;
            if let Err(error) = delivered.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                tracing::warn!(program = message.program, address = message.address, %error, "cannot send mail");
            }
        };
        (Self(messages), ReceiverStream::new(queue).for_each_concurrent(DELIVERIES_AT_ONCE, deliver))
    }

    pub fn post(&self, state: &State, notice: &Notice) {
        let Some(program) = &state.config().settings.mail_program else { return };
        let Some((occasion, job)) = notice.subject() else { return };
        for message in messages(program, occasion, &job) {
            if self.0.try_send(message).is_err() {
                tracing::warn!(job = job.id.0, "dropped a mail, since {WAITING_MESSAGES} are waiting");
            }
        }
    }
}

fn messages(program: &str, occasion: Occasion, job: &Job) -> Vec<Message> {
    let Some(mail) = &job.spec.mail else { return Vec::new() };
    let news = match (occasion, &job.outcome) {
        (Occasion::Began, _) if mail.on_begin => "began".into(),
        (Occasion::Requeued, _) if mail.on_requeue => "was requeued".into(),
        (Occasion::Ended, Some(outcome)) if mail.on_end || (mail.on_fail && job.state != JobState::Completed) => {
            let ran = job.ended.and_then(|ended| job.run_time(ended)).map(Seconds::from);
            let time = ran.map(|ran| format!(" after {ran}")).unwrap_or_default();
            format!("ended as {}{time}, with exit status {}", job.state.name(), outcome.exit_status())
        }
        _ => return Vec::new(),
    };
    let label = match &job.array {
        Some(part) if !mail.per_task => part.array_id.to_string(),
        _ => job.label(),
    };
    let subject = format!("Job {label} ({}) {news}", printable(&job.spec.name));
    let cause = job.outcome.as_ref().map(Outcome::message).unwrap_or_default();
    let body = format!("{subject}.\n{}\n", printable(&cause));
    let addresses = if mail.to.is_empty() { &job.user.name } else { &mail.to };
    let message = |address: &str| Message {
        program: program.into(),
        subject: subject.clone(),
        address: address.into(),
        body: body.clone(),
    };
    addresses.split(',').map(str::trim).filter(|address| is_address(address)).map(message).collect()
}

/// Mail programs read `-x` as an option, and `|x` and `/x` as a command or a file to write.
pub fn is_address(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphanumeric() || first == '_')
        && text.chars().all(|it| it.is_alphanumeric() || "@._+-=%'".contains(it))
}

impl Message {
    async fn deliver(&self) -> std::io::Result<()> {
        let mut command = Command::new(&self.program);
        command.args(["-s", &self.subject, &self.address]).stdin(Stdio::piped()).stdout(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A program that only wants the subject may never read this.
            let _ = stdin.write_all(self.body.as_bytes()).await;
        }
        let status = child.wait().await?;
        if status.success() { Ok(()) } else { Err(std::io::Error::other(status.to_string())) }
    }
}
