// What several parts of the page share. The open conversation is in the address.

export const state = {
  model: "",
  user: null, // Whose conversations are listed, and who owns a new one.
  threadId: null,
  thread: null, // Null until its first turn is stored.
  busy: false,
};

export const events = new EventTarget();
export const announce = (name) => events.dispatchEvent(new Event(name));

export const linkTo = (thread, message) =>
  `#${new URLSearchParams(message ? { thread, message } : { thread })}`;

export const owner = () => (state.thread ? state.thread.user_id : state.user);
