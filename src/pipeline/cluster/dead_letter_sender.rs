//! The thread that copies bad records to the dead-letter topic, so that no writer waits for that.

use crate::kafka::{Clients, DeadLetterTopic};
use crate::pipeline::shared::Shared;
use crate::scheduler::{Outcome, Task, Worker};

pub fn run(shared: &Shared, clients: &Clients) {
    let mut topic = DeadLetterTopic::new(clients, &shared.config.settings.dead_letter_topic);
    shared.work(Worker::DeadLetterSender, |job| {
        if let Task::SendDeadLetters(write) = &mut job.task {
            topic.send(&job.topic, write.batch.dead_letters_mut())?;
        }
        Ok(Outcome::default())
    });
}
