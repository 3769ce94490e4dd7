/** A refusal, in the server's words. */
export class ServiceError extends Error {
  /**
   * @param {string} message
   * @param {number} status the HTTP status of the same meaning, or 0 if the server was not reached
   */
  constructor(message, status) {
    super(message);
    this.name = "ServiceError";
    this.status = status;
  }

  /** Whether trying again may help. */
  get passing() {
    return this.status === 0 || this.status >= 500;
  }
}
