//! Audio and images, whose tokens some models price apart from text.
//!
//! These tokens are counted with the text of their kind everywhere else. Only the difference in price is worked out here.

use super::tokens::TokenKind;

/// A part of one [`TokenKind`] that may have a price of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MediaKind {
    AudioInput,
    AudioRead,
    AudioOutput,
    ImageOutput,
}

impl MediaKind {
    /// The kind whose count includes these tokens.
    pub fn counted_as(self) -> TokenKind {
        match self {
            Self::AudioInput => TokenKind::Input,
            Self::AudioRead => TokenKind::Read,
            Self::AudioOutput | Self::ImageOutput => TokenKind::Output,
        }
    }
}

/// What a usage says of audio and images.
#[derive(Clone, Copy, Debug, Default)]
pub struct MediaTokens {
    pub audio_input: u64,
    pub audio_read: u64,
    pub audio_output: u64,
    pub image_output: u64,
}

impl MediaTokens {
    pub fn count(&self, kind: MediaKind) -> u64 {
        match kind {
            MediaKind::AudioInput => self.audio_input,
            MediaKind::AudioRead => self.audio_read,
            MediaKind::AudioOutput => self.audio_output,
            MediaKind::ImageOutput => self.image_output,
        }
    }
}
