//! `--token-file`: how an archive and an agent prove to each other that they have it, without sending it.
//!
//! The archive signs its request. The agent encrypts its reply under a key that follows from the token and
//! the request's nonce. So a user who takes an agent's port can neither forge a reply nor read one that it relays.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SystemRandom, generate};

/// The header that has a request's nonce and signature.
pub const PROOF: &str = "gpuledger-proof";
/// Whoever has one signed request can try tokens at their leisure.
const LEAST_LENGTH: usize = 16;

#[derive(Clone, Debug)]
pub struct Token(hmac::Key);

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|it| format!("{it:02x}")).collect()
}

fn random<const N: usize>() -> Result<[u8; N]>
where
    [u8; N]: ring::rand::RandomlyConstructable,
{
    Ok(generate(&SystemRandom::new())
        .ok()
        .context("the system has no random numbers")?
        .expose())
}

impl Token {
    pub fn read(path: &Path) -> Result<Token> {
        let bytes = std::fs::read(path)
            .with_context(|| format!("can't read --token-file {}", path.display()))?;
        let token = bytes
            .strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(&bytes)
            .trim_ascii();
        ensure!(
            token.len() >= LEAST_LENGTH,
            "--token-file {} has under {LEAST_LENGTH} characters: make it with `openssl rand -hex 32`",
            path.display()
        );
        Ok(Token(hmac::Key::new(hmac::HMAC_SHA256, token)))
    }

    /// The value of [`PROOF`] for a request's path and query.
    pub fn sign(&self, target: &str) -> Result<String> {
        Ok(self.proof(&hex(&random::<16>()?), target))
    }

    fn proof(&self, nonce: &str, target: &str) -> String {
        format!(
            "{nonce}.{}",
            hex(hmac::sign(&self.0, format!("request {nonce} {target}").as_bytes()).as_ref())
        )
    }

    pub fn accepts(&self, proof: &str, target: &str) -> bool {
        let right = self.proof(proof.split('.').next().unwrap_or_default(), target);
        // Comparing the signatures of both takes a time that tells nothing of either.
        let tag = |text: &str| hmac::sign(&self.0, format!("compare {text}").as_bytes());
        tag(proof).as_ref() == tag(&right).as_ref()
    }

    fn key(&self, proof: &str) -> Result<LessSafeKey> {
        let key = hmac::sign(&self.0, format!("reply {proof}").as_bytes());
        Ok(LessSafeKey::new(
            UnboundKey::new(&CHACHA20_POLY1305, key.as_ref())
                .ok()
                .context("no key")?,
        ))
    }

    /// A request can be replayed, so each reply has a nonce of its own, which follows it.
    pub fn seal(&self, proof: &str, mut reply: Vec<u8>) -> Result<Vec<u8>> {
        let nonce = &random::<16>()?[..NONCE_LEN];
        let sealed = Nonce::try_assume_unique_for_key(nonce)
            .ok()
            .zip(self.key(proof).ok());
        sealed
            .and_then(|(nonce, key)| {
                key.seal_in_place_append_tag(nonce, Aad::empty(), &mut reply)
                    .ok()
            })
            .context("can't encrypt the reply")?;
        reply.extend(nonce);
        Ok(reply)
    }

    pub fn open<'a>(&self, proof: &str, reply: &'a mut [u8]) -> Result<&'a [u8]> {
        let refusal = || anyhow!("it doesn't prove that it has this --token-file");
        let (sealed, nonce) = reply
            .split_last_chunk_mut::<NONCE_LEN>()
            .ok_or_else(refusal)?;
        let opened = self.key(proof)?.open_in_place(
            Nonce::assume_unique_for_key(*nonce),
            Aad::empty(),
            sealed,
        );
        Ok(opened.map_err(|_| refusal())?)
    }
}
