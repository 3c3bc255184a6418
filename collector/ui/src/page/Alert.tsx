/** One line that says what has failed, and why. With no `error` it shows nothing. */

interface Props {
  /** What has failed, such as "Cannot show costs". */
  title: string;
  error: string | undefined;
  onRetry?: () => void;
}

export function Alert({ title, error, onRetry }: Props) {
  if (error === undefined) return null;
  return (
    <p class="notice failed" role="alert">
      <b>{title}:</b> <bdi>{error}</bdi>
      {onRetry && <> <button type="button" class="button" onClick={onRetry}>Try again</button></>}
    </p>
  );
}
