//! SASL OAUTHBEARER: one token for all the clients of a [`Clients`](super::Clients), renewed before it expires.
//!
//! librdkafka asks for a token through a client's queue, which a paused fetcher or an admin client does not poll.
//! So a thread here hands each new token to every client unasked.

mod msk;
mod oidc;

use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use self::msk::Msk;
pub use self::oidc::is_own_property;
use super::ffi::{Native, Token};
use crate::config::KafkaSettings;
use crate::model::{Error, Millis, Result};
use crate::telemetry::now_ms;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_MS: Millis = 3000;

pub struct Tokens {
    settings: KafkaSettings,
    /// `None` under OIDC.
    msk: Option<Msk>,
    started: Once,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Arc<Token>>,
    /// Why the last try got none.
    failure: Option<Error>,
    renew_ms: Millis,
    /// That of the credentials at the last try.
    generation: u64,
    clients: Vec<Weak<dyn Native>>,
}

impl Tokens {
    /// `None` if the settings ask for no tokens. It contacts nothing.
    pub fn of(settings: &KafkaSettings) -> Result<Option<Arc<Self>>> {
        let is_oidc = oidc::Request::of(&settings.passed.get().properties)?.is_some();
        let msk = settings.msk_region.as_deref().map(Msk::new).transpose()?;
        if is_oidc && msk.is_some() {
            let cause = "stream.kafka.msk.iam.region and sasl.oauthbearer.method=oidc are both set";
            return Err(Error::usage(cause, "Keep one of them"));
        }
        let tokens =
            |msk| Self { settings: settings.clone(), msk, started: Once::new(), state: Mutex::default() };
        Ok((is_oidc || msk.is_some()).then(|| Arc::new(tokens(msk))))
    }

    /// Keeps a client supplied for as long as it lives. The first call waits for the first token, or its failure.
    pub fn supply(self: &Arc<Self>, client: &Arc<dyn Native>) {
        self.started.call_once(|| {
            self.renew();
            let tokens = Arc::downgrade(self);
            std::thread::spawn(move || keep_fresh(&tokens));
        });
        let mut state = self.state.lock();
        state.clients.retain(|client| client.strong_count() > 0);
        state.clients.push(Arc::downgrade(client));
        if let Some(token) = state.token.clone() {
            state.hand_over(&token, client.as_ref());
        }
    }

    /// Why no client can sign in, if that is for want of a token.
    pub fn failure(&self) -> Option<Error> {
        let state = self.state.lock();
        let has_none = state.token.as_ref().is_none_or(|token| token.expires_ms <= now_ms());
        state.failure.clone().filter(|_| has_none)
    }

    fn is_due(&self) -> bool {
        let state = self.state.lock();
        state.renew_ms <= now_ms() || state.generation != self.settings.passed.generation()
    }

    fn fetch(&self) -> Result<Token> {
        match (&self.msk, oidc::Request::of(&self.settings.passed.get().properties)?) {
            (Some(msk), _) => msk.token(now_ms()),
            (None, Some(request)) => request.send(),
            (None, None) => Err(Error::usage("OIDC is no longer set", "Restart Freshet")),
        }
    }

    fn renew(&self) {
        let generation = self.settings.passed.generation();
        let fetched = self.fetch();
        let now = now_ms();
        // Declared before the guard, so that a client whose last owner this is closes after the lock is released.
        let clients: Vec<Arc<dyn Native>>;
        let mut state = self.state.lock();
        state.generation = generation;
        match fetched {
            Ok(token) => {
                // A connection signs in again shortly before its token expires, and must find the next by then.
                state.renew_ms = now + (token.expires_ms - now) * 2 / 3;
                state.failure = None;
                let token = state.token.insert(Arc::new(token)).clone();
                clients = state.clients.iter().filter_map(Weak::upgrade).collect();
                for client in &clients {
                    state.hand_over(&token, client.as_ref());
                }
            }
            Err(error) => {
                state.renew_ms = now + RETRY_MS;
                let is_news = state.failure.replace(error.clone()).is_none_or(|last| last != error);
                drop(state);
                if is_news {
                    tracing::warn!("{error}");
                }
            }
        }
    }
}

impl State {
    fn hand_over(&mut self, token: &Token, client: &dyn Native) {
        if let Err(cause) = client.set_token(token) {
            let remedy = "Check sasl.mechanism, sasl.oauthbearer.extensions and this machine's clock";
            self.failure = Some(Error::outage(format!("Kafka's client refuses its token: {cause}"), remedy));
            self.token = None;
            self.renew_ms = now_ms() + RETRY_MS;
        }
    }
}

fn keep_fresh(tokens: &Weak<Tokens>) {
    loop {
        std::thread::sleep(LOOK_INTERVAL);
        match tokens.upgrade() {
            Some(tokens) if tokens.is_due() => tokens.renew(),
            Some(_) => {}
            None => return,
        }
    }
}
