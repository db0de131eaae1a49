//! Tasks that persist across samples. A job that measures the tasks' work, and not the cost of
//! spawning them, spawns them once through a [`Crew`], off the clock.

use std::ops::Range;

use super::{Channel, MaybeSend, Receiver, Runtime, Sender};
use crate::{Proof, Result, Root, TrialState};

type ChannelSender<R, T> = <<R as Runtime>::Channel as Channel>::Sender<T>;
type ChannelReceiver<R, T> = <<R as Runtime>::Channel as Channel>::Receiver<T>;
/// A root's endpoints for one member: it sends each sample's batch range and receives a proof.
type MemberChannels<R> = (ChannelSender<R, Range<u64>>, ChannelReceiver<R, Proof>);

/// A root's long-lived tasks. Each runs its part of every batch independently of the others.
pub struct Crew<R: Runtime> {
    trial: &'static TrialState,
    members: Vec<MemberChannels<R>>,
}

impl<R: Runtime> Crew<R> {
    /// Creates a crew without members.
    pub fn new(root: &Root) -> Self {
        Self {
            trial: root.trial_state(),
            members: Vec::new(),
        }
    }

    /// Spawns `body` as a task, which runs its set-up and then takes batches from its
    /// [`CrewMember`].
    pub fn hire<F>(&mut self, body: impl FnOnce(CrewMember<R>) -> F)
    where
        F: Future<Output = Result<()>> + MaybeSend + 'static,
    {
        let (batch_sender, batch_receiver) = R::Channel::bounded(1);
        let (proof_sender, proof_receiver) = R::Channel::bounded(1);
        self.members.push((batch_sender, proof_receiver));
        let (batches, proof) = (0..0, Proof::default());
        let body = body(CrewMember {
            batch_receiver,
            proof_sender,
            batches,
            proof,
        });
        let trial = self.trial;
        R::detach(R::spawn(async move {
            if let Err(error) = body.await {
                trial.report_failure(error);
            }
        }));
    }

    /// Forwards the batches of every sample of `root` to all members, and collects their proofs.
    pub async fn work(mut self, mut root: Root) -> Result<()> {
        loop {
            for (_, proof_receiver) in &mut self.members {
                match proof_receiver.take().await {
                    Some(proof) => root.prove(proof.ops, proof.checksum),
                    // The member has failed, and reports its own, more specific error.
                    None => std::future::pending().await,
                }
            }
            let batches = root.next_sample().await;
            for (batch_sender, _) in &mut self.members {
                batch_sender.put(batches.clone()).await.ok();
            }
        }
    }
}

/// The equivalent of [`Root`] for one member of a [`Crew`].
pub struct CrewMember<R: Runtime> {
    batch_receiver: ChannelReceiver<R, Range<u64>>,
    proof_sender: ChannelSender<R, Proof>,
    batches: Range<u64>,
    proof: Proof,
}

impl<R: Runtime> CrewMember<R> {
    /// Returns the next batch number. Between samples it waits, off the clock.
    pub async fn next_batch(&mut self) -> Option<u64> {
        if self.batches.is_empty() {
            self.proof_sender
                .put(std::mem::take(&mut self.proof))
                .await
                .ok();
            self.batches = self.batch_receiver.take().await?;
        }
        self.batches.next()
    }

    /// Adds `ops` completed operations and their `checksum` to this member's proof.
    pub fn prove(&mut self, ops: u64, checksum: u64) {
        self.proof += Proof::new(ops, checksum);
    }
}
