//! `scontrol token`.

use anyhow::{Context, Result};
use rota_dialects::quantity::positive;
use rota_dialects::time::is_unlimited;
use rota_model::{Moment, Seconds};
use rota_transport::{MAX_TOKEN_LIFETIME, Token};

use super::{Session, abbreviated};
use crate::{console, operate, users};

const USUAL_LIFETIME: Seconds = Seconds(1800);

pub fn create(session: &Session, words: &[String]) -> Result<()> {
    let (mut user, mut lifetime) = (None, USUAL_LIFETIME);
    for word in words {
        let (key, value) = word.split_once('=').with_context(|| format!("{word:?} is not Key=value"))?;
        match abbreviated(key, [("username", true), ("lifespan", false)].into_iter())? {
            true => user = Some(value),
            false if is_unlimited(value) => lifetime = MAX_TOKEN_LIFETIME,
            false => lifetime = Seconds(positive(value).context("lifespan")?.into()),
        }
    }
    let own_name = users::own_name();
    let reply = operate::token::create(session.cluster()?, user.filter(|name| *name != own_name), lifetime)?;
    let token: Token = reply.token.parse().map_err(anyhow::Error::msg)?;
    let (now, expires) = (Moment::now().as_secs(), Moment::from_millis(reply.expires_ms).as_secs());
    let claims = serde_json::json!({ "exp": expires, "iat": now, "sun": user.unwrap_or(&own_name) });
    Ok(console::say(format_args!("SLURM_JWT={}", token.as_jwt(&claims.to_string())))?)
}
