//! Runs an op's own code just to learn which kernels it may ask for, whatever its neighbours hand over.

use std::cell::RefCell;

use super::{Declined, Emitter, Temporaries};
use crate::graph::Region;
use crate::kernel::{Dispatch, Target};

/// Stands for the results of other ops. Their temporaries must lie inside it, and an op's own come after it.
const OTHERS: Region = Region { address: Temporaries::BASE, bytes: 1 << 61 };

/// One possible set of answers to what an op asks about the rest of its graph.
pub struct Guesses {
    /// Whether the op's result is small enough to be published, in place of what its size says.
    small: Option<bool>,
    /// A bit for each of `questions`.
    answers: u64,
    questions: RefCell<Vec<Question>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Question {
    IsPublished { address: u64 },
    HoldsAtSize,
}

impl Guesses {
    /// None for the op's own temporaries, which need no guess.
    pub fn is_published(&self, region: Region) -> Option<bool> {
        OTHERS.contains(region).then(|| self.answer(Question::IsPublished { address: region.address }))
    }

    pub fn holds_at_size(&self) -> bool {
        self.answer(Question::HoldsAtSize)
    }

    fn answer(&self, question: Question) -> bool {
        let mut questions = self.questions.borrow_mut();
        let index = questions.iter().position(|&asked| asked == question).unwrap_or_else(|| {
            questions.push(question);
            questions.len() - 1
        });
        self.answers.unbounded_shr(index as u32) & 1 == 1
    }

    pub fn is_small(&self) -> Option<bool> {
        self.small
    }

    pub fn is_result(&self, region: Region) -> bool {
        OTHERS.contains(region)
    }
}

/// The dispatches of `emit` for each set of answers to its questions. None where it declines.
pub fn rehearse(
    target: &Target,
    small: Option<bool>,
    emit: impl Fn(&mut Emitter) -> Result<(), Declined>,
) -> Vec<Dispatch> {
    let (mut dispatches, mut answers, mut asked) = (Vec::new(), 0, 0);
    while answers < 1 << asked {
        let mut out = Emitter::new(target);
        out.temporaries.reserve(OTHERS.bytes);
        out.guesses = Some(Guesses { small, answers, questions: RefCell::default() });
        if emit(&mut out).is_ok() {
            dispatches.append(&mut out.dispatches);
        }
        asked = out.guesses.map_or_default(|guesses| guesses.questions.into_inner().len()).max(asked);
        answers += 1;
    }
    dispatches
}
